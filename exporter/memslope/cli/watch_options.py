"""The options that `run`, `agent` and `doctor` share, and the checks that they need before anything starts."""

import errno
import os
import re
from collections.abc import Callable
from typing import Any

import click

from memslope.agent.metrics import SUBJECT_LABELS
from memslope.agent.recorder import RecordingWriter
from memslope.agent.settings import DEFAULT_RECORD_LIMIT, Settings
from memslope.analysis.selection import DEFAULT_CAP
from memslope.cli import options
from memslope.cli.options import Command, option
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import SamplerSettings
from memslope.collectors.slurm import slurm_end_time
from memslope.detector.detector import DEFAULT_SUSTAIN
from memslope.units import KIB, MIB, parse_size

RESERVED_LABELS: tuple[str, ...] = (*SUBJECT_LABELS, "kind", "cause", "basis", "level", "framework", "counter")
RESERVED_LABELS += ("source", "reason", "severity", "collector")
_MAX_LABEL_LENGTH = 1024
_MIN_RECORD_LIMIT = 64 * KIB
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if len(text) > _MAX_LABEL_LENGTH:
        raise ValueError(f"it is longer than {_MAX_LABEL_LENGTH} characters")
    if not equals or not re.fullmatch(r"(?!__)[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{text!r} is not NAME=VALUE with a Prometheus label name, such as job_id=1234")
    if name in RESERVED_LABELS:
        raise ValueError(f"memslope sets the label {name} itself. Choose another name")
    return name, value.encode(errors="replace").decode()  # Bytes that are not UTF-8 cannot be served.


def _record_limit(text: str) -> int:
    if (size := parse_size(text)) < _MIN_RECORD_LIMIT:
        raise ValueError(f"{text!r} is under {_MIN_RECORD_LIMIT // KIB} KiB. A size without a unit is in bytes")
    return size


def watch_options(*, interval: str, listen: str | None) -> Callable[[Command], Command]:
    """The options that `take_settings` reads, and --listen and --record."""
    routes = "Serve /metrics, /healthz and /report here. Port 0 picks a free one."
    cap = "How many processes get series of their own."
    thinning = "The largest that the --record file may get. Its older samples are thinned to keep it so."
    record_limit = f"{DEFAULT_RECORD_LIMIT // MIB}MiB"
    end = "As --deadline, but a date and time, or a Unix time. By default, the end of the Slurm job."
    return options.together(
        options.interval_option(interval, "Time between samples."),
        options.sustain_option(f"{DEFAULT_SUSTAIN / 60:g}m"),
        options.limit_option,
        options.expect_growth_option,
        options.schedule_options,
        option("--end-time", type=options.parse_moment, metavar="TIME", help=end),
        option("--listen", type=options.address, default=listen, metavar="HOST:PORT", help=routes),
        option("--label", type=_label, multiple=True, metavar="NAME=VALUE", help="A label for the job's series."),
        option("--record", metavar="FILE", help="Save every sample to this file, for `memslope analyze`."),
        option("--record-limit", type=_record_limit, default=record_limit, metavar="SIZE", help=thinning),
        option("--max-processes", type=click.IntRange(0), default=DEFAULT_CAP, metavar="N", help=cap),
        options.own_gpus_option,
    )


def take_settings(values: dict[str, Any], pod_labels: tuple[str, ...] = ()) -> Settings:
    """The settings in a command's option values. `pod_labels` are those that come from Kubernetes in this mode."""
    names = [name for name, _ in values["label"]]
    for name in names:
        if names.count(name) > 1 or name in pod_labels:
            raise click.UsageError(f"--label {name} is {'taken from the pod' if name in pod_labels else 'given twice'}")
    end_time = values["end_time"] or slurm_end_time()
    times = {"warmup": values["warmup"] or 0.0, "deadline": values["deadline"], "end_time": end_time}
    sampling = SamplerSettings(values["interval"], values["limit"], values["own_gpus"], **times)
    labels = tuple((name, value) for name, value in values["label"] if value)  # To Prometheus, empty is absent.
    settings = Settings(sampling, values["sustain"], values["max_processes"], values["expect_growth"] or 0, labels)
    return settings._replace(record_limit=values["record_limit"])


def check_is_not_report(flag: str, path: str | None, report: str) -> None:
    """Refuse another option's file if --report would overwrite it."""
    if path and os.path.realpath(path) == os.path.realpath(report):
        raise click.UsageError(f"{flag} and --report name the same file")


def open_recording(path: str | None, settings: Settings, *, may_fail: bool = False) -> RecordingWriter | None:
    """Begin --record. With `may_fail` only a wrong path is refused: a daemon that exits on a full disk crash-loops."""
    if not path:
        return None
    writer = RecordingWriter(path, settings)
    try:
        writer.begin(0.0)
    except OSError as error:
        if not may_fail or error.errno in _WRONG_PATH:
            raise click.UsageError(f"cannot record to {path}: {error.strerror}") from None
    return writer


def find_target(pid: int | None) -> Target:
    """Check that /proc can be read, and that --pid, if given, names a process."""
    procfs = Procfs()
    try:
        procfs.own_pid()
    except OSError:
        raise click.UsageError("cannot read /proc. memslope needs Linux, with /proc mounted") from None
    try:
        return Target(procfs.thread_group(pid) if pid else None)
    except (FileNotFoundError, ProcessLookupError):
        raise click.UsageError(f"there is no process with PID {pid}") from None
    except OSError as error:
        raise click.UsageError(f"cannot read process {pid}: {error.strerror}") from None
