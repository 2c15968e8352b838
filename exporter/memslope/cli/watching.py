"""What `run` and `agent` share: a watcher, joined to its outputs."""

import click

from memslope.cli.destinations import start_recording
from memslope.outputs.announcer import Announcer
from memslope.outputs.console import BackgroundConsole
from memslope.sources.procfs import Procfs
from memslope.watch.table import Target
from memslope.watch.watcher import Listener, Settings, Watcher

_MAX_ERRORS_SAID = 16
_FLUSH_SECONDS = 2.0


class Watch:
    def __init__(
        self,
        target: Target,
        settings: Settings,
        *,
        listen: tuple[str, int] | None,
        record: str | None,
        will_finish: bool = False,
    ) -> None:
        """Raises UsageError for whatever can be known to fail before watching begins."""
        self.console = console = BackgroundConsole(shared=not target.with_root)
        self._errors_said: set[str] = set()
        self._server = None
        if listen:
            from memslope.outputs.server import Address, Server

            try:
                self._server = Server(Address(*listen))
            except OSError as error:
                raise click.UsageError(f"cannot listen on {Address(*listen)}: {error.strerror}") from None
        self.watcher = Watcher(target, settings, will_finish=will_finish)
        self.listeners: list[Listener] = [start_recording(record, settings, console)] if record else []
        self.listeners.append(Announcer(console))

    def start(self) -> None:
        self.watcher.start(self.listeners, self._say_error)
        if self._server:
            self._server.start(self.watcher.snapshot)
            address = self._server.address
            self.console.say(f"serving http://{address._replace(host=address.host or 'localhost')}/metrics")

    def stop(self) -> None:
        self.watcher.stop()
        self.console.close(_FLUSH_SECONDS)

    def _say_error(self, error: Exception) -> None:
        kind = type(error).__name__
        if kind not in self._errors_said and len(self._errors_said) < _MAX_ERRORS_SAID:
            self._errors_said.add(kind)
            self.console.say(f"internal error, watching goes on: {error!r}", "yellow")


def own_pid() -> int:
    try:
        return Procfs().own_pid()
    except OSError:
        raise click.UsageError("cannot read /proc. memslope needs Linux, with /proc mounted") from None


def find_target(pid: int | None) -> Target:
    own_pid()
    if pid is None:
        return Target()
    procfs = Procfs()
    try:
        return Target(procfs.thread_group(pid))
    except (FileNotFoundError, ProcessLookupError):
        raise click.UsageError(f"there is no process with PID {pid}") from None
    except OSError as error:
        raise click.UsageError(f"cannot read process {pid}: {error.strerror}") from None
