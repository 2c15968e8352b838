"""The certificate that a server presents, which may be replaced while it runs."""

import os
import ssl
import threading
from collections.abc import Callable


def load_context(certificate: str, key: str) -> ssl.SSLContext:
    """Raises OSError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    context.load_cert_chain(certificate, key, password="")
    return context


def describe_failure(certificate: str, key: str, error: OSError) -> str:
    cause = "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
    return f"cannot load {certificate} and {key}: {cause}"


class CertificateFiles:
    """Looked at before each handshake. The last good pair stays in use while the files are missing or do not match."""

    def __init__(self, certificate: str, key: str, say: Callable[[str], None]) -> None:
        self._paths, self._say = (certificate, key), say
        self._context: ssl.SSLContext | None = None
        self._seen: object = None
        self._lock = threading.Lock()

    def context(self) -> ssl.SSLContext | None:
        with self._lock:
            stamp = [_stamp(path) for path in self._paths]
            if stamp != self._seen:
                self._seen = stamp
                self._reload()
            return self._context

    def _reload(self) -> None:
        try:
            had, self._context = self._context, load_context(*self._paths)
        except OSError as error:
            meanwhile = "The last ones stay in use" if self._context else "Nothing is served until they can be"
            self._say(f"{describe_failure(*self._paths, error)}. {meanwhile}.")
        else:
            if had:
                self._say(f"loaded a new certificate from {self._paths[0]}")


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
