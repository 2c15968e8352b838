"""The files that a command writes. They are checked before a job starts, not after it has run for a day."""

import itertools
import os
import time
from collections.abc import Iterable

import click

from memslope.outputs.console import Console
from memslope.outputs.report import Runs, build_report, render_report
from memslope.traces.recording import Header, Recorder, is_recording
from memslope.watch.findings import Findings
from memslope.watch.sample import Sample
from memslope.watch.watcher import Listener, Settings

_HTML = (".html", ".htm")


def check_report_path(path: str, inputs: Iterable[str] = ()) -> None:
    if not path.lower().endswith((".json", *_HTML)):
        raise click.UsageError(f"cannot write the report {path}: its name must end in .html or .json")
    directory = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        problem = "it is a directory"
    elif os.path.realpath(path) in map(os.path.realpath, inputs):
        problem = "it is also an input, which would be lost"
    elif not os.path.isdir(directory):
        problem = "its directory does not exist"
    elif not os.access(directory, os.W_OK):
        problem = "its directory is not writable"
    elif os.path.isfile(path) and os.access(path, os.R_OK) and is_recording(path):
        problem = "it is a recording, which would be lost"
    else:
        return
    raise click.UsageError(f"cannot write the report {path}: {problem}")


def write_report(path: str, runs: Runs, console: Console, outcome: str | None = None) -> bool:
    """An earlier report is replaced only by a whole new one."""
    if path.lower().endswith(_HTML):
        from memslope.outputs.html.page import render_page

        text = render_page(runs, outcome)
    else:
        text = render_report(build_report(runs))
    target = os.path.realpath(path)
    draft = f"{target}.{os.getpid()}.tmp" if os.path.isfile(target) else target
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, target)
    except OSError as error:
        if draft != target and os.path.exists(draft):
            os.unlink(draft)
        console.say(f"cannot write the report {path}: {error.strerror}", "red")
        return False
    return True


def start_recording(path: str, settings: Settings, console: Console) -> Listener:
    try:
        if os.path.isfile(path) and os.path.getsize(path):
            console.say(f"the earlier recording is now {_move_aside(path)}")
        recorder = Recorder(
            path, Header(round(time.time(), 3), settings.interval, settings.sustain, settings.expect_growth or 0)
        )
    except OSError as error:
        raise click.UsageError(f"cannot record to {path}: {error.strerror}") from None

    def record(sample: Sample, _: Findings) -> None:
        try:
            recorder.add(sample)
        except OSError as error:
            console.say(
                f"recording to {path} has stopped: {error.strerror}. What it holds can still be read.", "yellow"
            )

    return record


def _move_aside(path: str) -> str:
    """A job that is restarted after an OOM kill must not erase the recording of that kill."""
    if not is_recording(path):
        raise click.UsageError(f"cannot record to {path}: it exists and is not a recording")
    path = os.path.realpath(path) if os.path.islink(path) else path
    stem, suffix = os.path.splitext(path)
    aside = next(name for number in itertools.count(1) if not os.path.lexists(name := f"{stem}.{number}{suffix}"))
    os.rename(path, aside)
    return aside
