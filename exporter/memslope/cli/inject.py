"""The options of `memslope inject`."""

from typing import Any

import click

from memslope.cli.sidecar_options import DEFAULT_IMAGE, sidecar_options, sidecar_settings
from memslope.kube.manifests import ManifestError, read_manifests, rewrite
from memslope.text import printable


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
        with click.open_file(file, "rb") as stream:
            rewritten = rewrite(read_manifests(stream), settings)
    except (OSError, ManifestError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise click.UsageError(f"cannot inject {'standard input' if file == '-' else file}: {cause}") from None
    notes = rewritten.warnings
    if not rewritten.template_count:
        notes.append("there is no pod or pod template to inject, so nothing was changed.")
    elif settings.image == DEFAULT_IMAGE:
        notes.append(f"the pods will not start unless the cluster can pull {DEFAULT_IMAGE}. Name yours with --image.")
    for note in notes:
        click.echo(f"memslope: {printable(note)}", err=True)
    click.echo(rewritten.text.encode(errors="backslashreplace"), nl=False)
    return 0
