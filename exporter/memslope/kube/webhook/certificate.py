"""The webhook's certificate, kept in a Secret that the chart leaves empty.

A chart that made the key itself would make a new one at each `helm template`, which cannot look up the old one.
"""

import base64
import os
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.pods import Json, dig
from memslope.web.tls import load_context

_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_RENEW_AT_SHARE = 0.9
_CHECK_SECONDS, _RETRY_SECONDS = 10.0, 1.0
_PEM = serialization.Encoding.PEM


class Pair(NamedTuple):
    certificate: bytes
    key: bytes
    trusted: bytes
    """What the API server must trust."""

    @classmethod
    def of(cls, secret: Json) -> "Pair":
        data = dig(secret, "data")
        certificate, key, trusted = (base64.b64decode(data.get(name, "")) for name in ("tls.crt", "tls.key", "ca.crt"))
        return cls(certificate, key, trusted or certificate)

    def data(self) -> dict[str, str]:
        names = ("tls.crt", "tls.key", "ca.crt")
        return {name: base64.b64encode(value).decode() for name, value in zip(names, self, strict=True)}

    def context(self) -> ssl.SSLContext:
        """OpenSSL loads only from a path, and the key should touch no disk. Raises OSError."""
        with ExitStack() as stack:
            paths = []
            for content in self.certificate, self.key:
                file = stack.enter_context(open(os.memfd_create("pem"), "wb", buffering=0))
                file.write(content)
                paths.append(f"/proc/self/fd/{file.fileno()}")
            return load_context(*paths)

    def serves(self, host: str, now: datetime) -> bool:
        try:
            self.context()
            certificate = x509.load_pem_x509_certificate(self.certificate)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (OSError, ValueError, x509.ExtensionNotFound):
            return False
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        return host in names.get_values_for_type(x509.DNSName) and now < start + _RENEW_AT_SHARE * (end - start)


def make_pair(host: str, now: datetime, replaced: bytes = b"") -> Pair:
    """The `replaced` certificate stays trusted, as other replicas serve it for some seconds more."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"memslope-injector-{serial % 2**32:08x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + _LIFE)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(certificate, secret, certificate + replaced)


class ManagedCertificate:
    """`name` is that of the Service, the Secret and the webhook configuration."""

    def __init__(self, api: Api, namespace: str, name: str, say: Callable[[str], None]) -> None:
        self._api, self._say, self._host = api, say, f"{name}.{namespace}.svc"
        self._secret = core_path("secrets", namespace, name)
        self._webhooks = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{name}"
        self._pair: Pair | None = None
        self._context: ssl.SSLContext | None = None

    def context(self) -> ssl.SSLContext | None:
        """None until the API server trusts it."""
        return self._context

    def start(self) -> None:
        threading.Thread(target=self._keep, name="memslope-certificate", daemon=True).start()

    def reconcile(self) -> None:
        """Raises ApiError, with 409 where another replica was quicker."""
        secret = self._api.get(self._secret)
        pair, now = Pair.of(secret), datetime.now(UTC)
        if not pair.serves(self._host, now):
            pair = make_pair(self._host, now, self._pair.certificate if self._pair else b"")
            self._api.merge(self._secret, {"metadata": _version(secret), "data": pair.data()})
        configuration, bundle = self._api.get(self._webhooks), pair.data()["ca.crt"]
        stale = [hook["name"] for hook in configuration["webhooks"] if hook["clientConfig"].get("caBundle") != bundle]
        if stale:
            hooks = [{"name": name, "clientConfig": {"caBundle": bundle}} for name in stale]
            self._api.merge(self._webhooks, {"metadata": _version(configuration), "webhooks": hooks})
        if pair != self._pair:
            self._say(f"serving {'a new' if self._pair else 'the'} certificate for {self._host}")
            self._pair, self._context = pair, pair.context()

    def _keep(self) -> None:
        said = None
        while True:
            try:
                self.reconcile()
            except Exception as error:
                if str(error) != said and not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                    said = str(error)
                    self._say(f"cannot keep the certificate in place: {error}")
            else:
                said = None
            time.sleep(_CHECK_SECONDS if self._context else _RETRY_SECONDS)


def _version(found: Json) -> dict[str, str]:
    return {"resourceVersion": found["metadata"]["resourceVersion"]}
