"""Writes the file of --report. Its path is checked before a job starts, not after it has run for a day."""

import os
from collections.abc import Iterable

from memslope.console import Console
from memslope.importers.recording import is_recording
from memslope.reports.json_report import Runs, build_report, render_report

_HTML = (".html", ".htm")


def check_report_path(path: str, inputs: Iterable[str] = ()) -> None:
    """Raise OSError, with a message for the user, if a report cannot or must not be written there."""
    directory = os.path.dirname(os.path.realpath(path))
    if not path.lower().endswith((".json", *_HTML)):
        problem = "its name must end in .html or .json"
    elif os.path.isdir(path):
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
    raise OSError(f"cannot write the report {path}: {problem}")


def is_html(path: str) -> bool:
    return path.lower().endswith(_HTML)


def write_report(path: str, runs: Runs, console: Console, outcome: str | None = None) -> bool:
    """Write HTML or JSON, by the suffix, and return whether that worked."""
    if is_html(path):
        from memslope.reports.html_report import render_page

        text = render_page(runs, outcome)
    else:
        text = render_report(build_report(runs))
    return save_report(path, text, console)


def save_report(path: str, text: str, console: Console) -> bool:
    """Returns whether that worked. An earlier report is replaced atomically."""
    target = os.path.realpath(path)
    temporary = f"{target}.{os.getpid()}.tmp" if os.path.isfile(target) else target
    try:
        with open(temporary, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(temporary, target)
    except OSError as error:
        if temporary != target and os.path.exists(temporary):
            os.unlink(temporary)
        console.print_line(f"cannot write the report {path}: {error.strerror}", "red")
        return False
    return True
