"""`memslope inject`."""

import sys
from typing import Any

import click

from memslope.cli.sidecar_options import DEFAULT_IMAGE, sidecar_options, sidecar_settings
from memslope.encoding import find_encoding
from memslope.kube.manifests.documents import ManifestError
from memslope.kube.manifests.rewrite import rewrite
from memslope.text import printable
from memslope.units import MIB, format_size

_MAX_BYTES = 8 * MIB


@click.command()
@sidecar_options()
@click.argument("file")
def inject(file: str, **values: Any) -> int:
    """Write the sidecar into manifests.

    For clusters that want no webhook. Every pod and pod template in FILE gets it, unless it is labelled
    memslope.io/inject=false. The result goes to standard output. FILE is YAML or JSON, or - for standard input.
    """
    settings = sidecar_settings(values)
    try:
        rewritten = rewrite(_read(file), settings)
    except ManifestError as error:
        raise click.UsageError(f"cannot inject {'standard input' if file == '-' else file}: {error}") from None
    for warning in rewritten.warnings:
        _say(warning)
    if not rewritten.templates:
        _say("there is no pod or pod template to inject, so nothing was changed.")
    elif settings.image == DEFAULT_IMAGE:
        _say(f"the pods will not start unless the cluster can pull {DEFAULT_IMAGE}. Name yours with --image.")
    sys.stdout.buffer.write(rewritten.text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
    return 0


def _say(text: str) -> None:
    click.echo(f"memslope: {printable(text)}", err=True)


def _read(path: str) -> str:
    try:
        with click.open_file(path, "rb") as file:
            data: bytes = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ManifestError(f"it is larger than {format_size(_MAX_BYTES)}. Split it")
        text = data.decode(find_encoding(data))
    except OSError as error:
        raise ManifestError(error.strerror) from None
    except UnicodeDecodeError:
        raise ManifestError("it is not text") from None
    # Files that were joined with `cat` keep their byte order marks.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").rstrip("\0\x1a")
