"""A server's TLS certificate, which is loaded again when its files change."""

import logging
import os
import ssl
import threading

log = logging.getLogger(__name__)


def load_context(certificate: str, key: str) -> ssl.SSLContext:
    """A server's context for these PEM files. Raises OSError, whose text names the files and the cause."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise OSError(f"cannot load {certificate} and {key}: {cause}") from None
    return context


class CertificateFiles:
    """A certificate and its key on disk. The last good pair stays in use while they are missing or do not match."""

    def __init__(self, certificate: str, key: str) -> None:
        self._certificate, self._key = certificate, key
        self._context: ssl.SSLContext | None = None
        self._versions: object = None
        self._lock = threading.Lock()

    def context(self) -> ssl.SSLContext | None:
        """The context for the next handshake, or None if the files have never been usable."""
        with self._lock:
            versions = _file_version(self._certificate), _file_version(self._key)
            if versions != self._versions:
                self._versions, previous = versions, self._context
                try:
                    self._context = load_context(self._certificate, self._key)
                    log.info("loaded %s certificate from %s", "a new" if previous else "the", self._certificate)
                except OSError as error:
                    meanwhile = "The last ones stay in use" if previous else "Nothing is served until they load"
                    log.warning("%s. %s.", error, meanwhile)
            return self._context


def _file_version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
