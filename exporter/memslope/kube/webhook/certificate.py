"""Makes and renews the webhook's self-signed certificate, in a Secret that the chart leaves empty.

A chart that made the key itself would make a new one at each `helm template`, which cannot look up the old one.
"""

import base64
import logging
import os
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.periodic import repeat
from memslope.web.tls import load_context

_VALIDITY = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_RENEW_AT_SHARE = 0.9  # Of the time for which it is valid.
_CHECK_SECONDS, _RETRY_SECONDS = 10.0, 1.0
_PEM = serialization.Encoding.PEM
_SECRET_KEYS = ("tls.crt", "tls.key", "ca.crt")

log = logging.getLogger(__name__)


class CertificatePair(NamedTuple):
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes
    ca_bundle: bytes  # The certificates that the API server must trust.

    @classmethod
    def from_secret(cls, secret: Json) -> "CertificatePair":
        certificate, key, ca_bundle = (base64.b64decode(dig(secret, "data").get(name, "")) for name in _SECRET_KEYS)
        return cls(certificate, key, ca_bundle or certificate)

    def data(self) -> dict[str, str]:
        """The `data` of its Secret."""
        return {name: base64.b64encode(value).decode() for name, value in zip(_SECRET_KEYS, self, strict=True)}

    def context(self) -> ssl.SSLContext:
        """A server's TLS context. Raises OSError."""
        # OpenSSL loads only from a path, and the key should touch no disk.
        with ExitStack() as stack:
            paths = []
            for content in self.certificate, self.key:
                file = stack.enter_context(open(os.memfd_create("pem"), "wb", buffering=0))
                file.write(content)
                paths.append(f"/proc/self/fd/{file.fileno()}")
            return load_context(*paths)

    def is_valid_for(self, host: str, now: datetime) -> bool:
        """Whether it loads, names the host, and is not yet due for renewal."""
        try:
            self.context()
            certificate = x509.load_pem_x509_certificate(self.certificate)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (OSError, ValueError, x509.ExtensionNotFound):
            return False
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        return host in names.get_values_for_type(x509.DNSName) and now < start + _RENEW_AT_SHARE * (end - start)


def make_pair(host: str, now: datetime, replaced: bytes = b"") -> CertificatePair:
    """A new self-signed pair. The `replaced` certificate stays trusted, as other replicas serve it a while longer."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"memslope-injector-{serial % 2**32:08x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    key_pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return CertificatePair(certificate, key_pem, certificate + replaced)


class ManagedCertificate:
    """Keeps a valid certificate for the Service `name`, in the Secret and the webhook configuration of that name."""

    def __init__(self, api: KubeApi, namespace: str, name: str) -> None:
        self._api, self._host = api, f"{name}.{namespace}.svc"
        self._secret = core_path("secrets", namespace, name)
        self._webhooks = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{name}"
        self._pair: CertificatePair | None = None
        self._context: ssl.SSLContext | None = None

    def context(self) -> ssl.SSLContext | None:
        """The context for the next handshake, or None until the API server trusts the certificate."""
        return self._context

    def start(self) -> None:
        failure = "Cannot keep the webhook's certificate in place"
        repeat(self.reconcile, lambda: _CHECK_SECONDS if self._context else _RETRY_SECONDS, failure)

    def reconcile(self) -> None:
        """Renew the Secret if it is due, make the API server trust it, and serve it. Raises ApiError."""
        secret = self._api.get(self._secret)
        pair, now = CertificatePair.from_secret(secret), datetime.now(UTC)
        if not pair.is_valid_for(self._host, now):
            pair = make_pair(self._host, now, self._pair.certificate if self._pair else b"")
            if not self._update(self._secret, secret, {"data": pair.data()}):
                return
        configuration, bundle = self._api.get(self._webhooks), pair.data()["ca.crt"]
        stale = [hook["name"] for hook in configuration["webhooks"] if hook["clientConfig"].get("caBundle") != bundle]
        hooks = [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale]
        if hooks and not self._update(self._webhooks, configuration, {"webhooks": hooks}):
            return
        if pair != self._pair:
            log.info("serving %s certificate for %s", "a new" if self._pair else "the", self._host)
            self._pair, self._context = pair, pair.context()

    def _update(self, path: str, current: Json, patch: Json) -> bool:
        """Patch an object, or return False if another replica has changed it since `current` was read."""
        try:
            self._api.merge(path, {"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}, **patch})
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:
                return False
            raise
        return True
