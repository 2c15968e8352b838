"""What the commands that listen share: a port, a certificate, and the wait for a signal."""

import signal

import click

from memslope.console import Console
from memslope.web.server import GET_ONLY, Address, Limits, Server, Tls

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def bind(listen: tuple[str, int], tls: Tls | None = None, limits: Limits = GET_ONLY) -> Server:
    try:
        return Server(Address(*listen), tls, limits)
    except OSError as error:
        raise click.UsageError(f"cannot listen on {Address(*listen)}: {error.strerror}") from None


def find_tls(certificate: str | None, key: str | None, console: Console, *, may_come_later: bool = False) -> Tls | None:
    if not certificate and not key:
        return None
    if not certificate or not key:
        raise click.UsageError("--tls-cert and --tls-key go together")
    # OpenSSL takes a megabyte, which an agent without TLS need not spend.
    from memslope.web.tls import CertificateFiles, describe_failure, load_context

    if not may_come_later:
        try:
            load_context(certificate, key)
        except OSError as error:
            raise click.UsageError(describe_failure(certificate, key, error)) from None
    files = CertificateFiles(certificate, key, console.say)
    files.context()
    return files.context
