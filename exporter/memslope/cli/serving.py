"""Turns the options of a command that listens into a server and a certificate, or into a usage error."""

import click

from memslope.web.server import GET_ONLY, Address, Limits, Server, Tls
from memslope.web.tls import CertificateFiles, load_context


def bind(listen: tuple[str, int], tls: Tls | None = None, limits: Limits = GET_ONLY) -> Server:
    """A server that has its port, and is not started yet."""
    try:
        return Server(Address(*listen), tls, limits)
    except OSError as error:
        raise click.UsageError(f"cannot listen on {Address(*listen)}: {error.strerror}") from None


def find_tls(certificate: str | None, key: str | None, may_come_later: bool = False) -> Tls | None:
    """The certificate that the options name, if any. Its files must load now, unless they `may_come_later`."""
    if not certificate and not key:
        return None
    if not certificate or not key:
        raise click.UsageError("--tls-cert and --tls-key go together")
    if not may_come_later:
        try:
            load_context(certificate, key)
        except OSError as error:
            raise click.UsageError(str(error)) from None
    files = CertificateFiles(certificate, key)
    files.context()
    return files.context
