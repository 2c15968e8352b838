"""Makes and renews the webhook's self-signed certificate, in a Secret that the chart leaves empty.

A chart that made the key itself would make a new one at each `helm template`, which cannot look up the old one.
"""

import base64
import logging
import os
import ssl
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from memslope.kube.api import KubeApi, core_path
from memslope.kube.pods import Json, dig
from memslope.web.tls import load_context

_VALIDITY = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_RENEW_AT_SHARE = 0.9  # Of the time for which it is valid.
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
        with open(os.memfd_create("crt"), "wb", 0) as certificate, open(os.memfd_create("key"), "wb", 0) as key:
            certificate.write(self.certificate)
            key.write(self.key)
            return load_context(f"/proc/self/fd/{certificate.fileno()}", f"/proc/self/fd/{key.fileno()}")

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
        self.context: ssl.SSLContext | None = None  # None until the API server trusts the certificate.

    def reconcile(self) -> None:
        """Renew the Secret if it is due, make the API server trust it, and serve it. Raises ApiError."""
        secret = self._api.get(self._secret)
        pair, now = CertificatePair.from_secret(secret), datetime.now(UTC)
        if not pair.is_valid_for(self._host, now):
            pair = make_pair(self._host, now, self._pair.certificate if self._pair else b"")
            self._update(self._secret, secret, {"data": pair.data()})
        configuration, bundle = self._api.get(self._webhooks), pair.data()["ca.crt"]
        stale = [hook["name"] for hook in configuration["webhooks"] if hook["clientConfig"].get("caBundle") != bundle]
        if hooks := [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale]:
            self._update(self._webhooks, configuration, {"webhooks": hooks})
        if pair != self._pair:
            log.info("serving %s certificate for %s", "a new" if self._pair else "the", self._host)
            self._pair, self.context = pair, pair.context()

    def _update(self, path: str, current: Json, patch: Json) -> None:
        """Patch an object. This fails with status 409 if another replica has changed it since `current` was read."""
        self._api.merge(path, {"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}, **patch})
