"""The `memslope` command."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from memslope import __version__, logs
from memslope.text import printable

_COMMANDS = (
    "run",
    "attach",
    "agent",
    "doctor",
    "analyze",
    "history",
    "compare",
    "inject",
    "injector",
    "controller",
    "status",
)
_HELP: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"memslope.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings=_HELP)
@click.version_option(__version__, prog_name="memslope", message="%(prog)s %(version)s")
def memslope() -> None:
    """Find memory leaks in training jobs before they kill the job.

    Every option can also be set as MEMSLOPE_<OPTION>, such as MEMSLOPE_FAIL_ON_LEAK=1.
    """


def main() -> None:
    _run(memslope, "memslope", sys.argv[1:])


def kubectl_plugin() -> None:
    """`kubectl memslope` is `memslope status`, with that word or without."""
    from memslope.cli.status import status

    arguments = sys.argv[1:]
    _run(status, "kubectl memslope", arguments[1:] if arguments[:1] == ["status"] else arguments)


def _run(command: click.Command, name: str, arguments: list[str]) -> None:
    try:
        status = command.main(arguments, prog_name=name, standalone_mode=False, **_HELP)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        if logs.is_json():
            logs.log.error("%s", error.format_message())
        else:
            click.echo(f"memslope: {printable(error.format_message())}", err=True)
        status = error.exit_code
    except OSError as error:
        click.echo(f"memslope: {printable(str(error))}", err=True)
        # What is left in the buffer of a full standard output would fail again at exit.
        os._exit(click.UsageError.exit_code)
    except click.Abort:
        status = 130
    sys.exit(status)
