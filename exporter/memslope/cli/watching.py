"""What `run` and `agent` share: a watcher, joined to its outputs."""

from collections.abc import Callable
from typing import Protocol

import click

from memslope.agent.loop import OnError
from memslope.agent.monitor import Listener, Settings, Snapshot
from memslope.cli.destinations import start_recording
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.table import Target
from memslope.console import BackgroundConsole, Console
from memslope.model.findings import Findings
from memslope.model.samples import Sample
from memslope.reports.notices import Announcer

_MAX_ERRORS_SAID = 16
_FLUSH_SECONDS = 2.0

Serve = Callable[[Callable[[], Snapshot]], None]
"""Starts to answer requests."""


class Watching(Protocol):
    def start(self, on_error: OnError) -> None: ...
    def snapshot(self) -> Snapshot: ...
    def stop(self) -> None: ...


class Watch:
    def __init__(self, watcher: Watching, console: BackgroundConsole, serve: Serve | None) -> None:
        self._watcher, self._console, self._serve = watcher, console, serve
        self._errors_said: set[str] = set()
        self.closings: list[Callable[[], None]] = []

    def start(self) -> None:
        self._watcher.start(self._say_error)
        if self._serve:
            self._serve(self._watcher.snapshot)

    def stop(self) -> None:
        self._watcher.stop()
        for close in self.closings:
            close()
        self._console.close(_FLUSH_SECONDS)

    def _say_error(self, error: Exception) -> None:
        kind = type(error).__name__
        if kind not in self._errors_said and len(self._errors_said) < _MAX_ERRORS_SAID:
            self._errors_said.add(kind)
            self._console.say(f"internal error, watching goes on: {error!r}", "yellow")


def open_port(
    listen: tuple[str, int], console: Console, tls_cert: str | None = None, tls_key: str | None = None
) -> Serve:
    """Raises UsageError now, before anything has started."""
    from memslope.agent.routes import AgentRoutes
    from memslope.cli.serving import bind, find_tls

    server = bind(listen, find_tls(tls_cert, tls_key))

    def serve(snapshot: Callable[[], Snapshot]) -> None:
        server.start(AgentRoutes(snapshot))
        console.say(f"serving {server.url}/metrics")

    return serve


def usual_listeners(
    record: str | None, settings: Settings, console: Console, *, patient: bool = False
) -> list[Listener]:
    announcer = Announcer()

    def announce(_: Sample, findings: Findings) -> None:
        console.write([(f"memslope: {notice.text}", notice.colour) for notice in announcer.notices(findings)])

    return [*([start_recording(record, settings, console, patient=patient)] if record else []), announce]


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
