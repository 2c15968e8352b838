"""Options that several commands share."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from memslope import logs
from memslope.collectors.gpu.ownership import ALL, AUTO, NONE
from memslope.kube.names import env_var_for
from memslope.units import DAY, MIB, format_duration, parse_duration, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])

LEAK_STATUS = 3


class _Option(click.Option):
    """Names the environment variable in an error, if the bad value came from there."""

    def get_error_hint(self, ctx: click.Context | None) -> str:
        assert self.name
        from_variable = ctx and ctx.get_parameter_source(self.name) is click.core.ParameterSource.ENVIRONMENT
        return str(self.envvar) if from_variable else self.opts[0]


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option that can also be set as MEMSLOPE_<OPTION>."""
    return click.option(flag, *names, cls=_Option, envvar=env_var_for(flag), show_default=True, **settings)


def duration(minimum: float, maximum: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        seconds = parse_duration(text)
        if not minimum <= seconds <= maximum:
            raise ValueError(f"{text!r} is not between {format_duration(minimum)} and {format_duration(maximum)}")
        return seconds

    return parse


def _limit(text: str) -> int:
    size = parse_size(text)
    if size < MIB:
        raise ValueError(f"{text!r} is under 1 MiB. A size without a unit is in bytes")
    return size


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[([^\]]+)\]|([^:\[\]]*)):)?(\d{1,5})", text.strip(), re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9847, [::1]:9847 or :9847")
    bare_port = match[1] is None and match[2] is None
    return "127.0.0.1" if bare_port else match[1] or match[2], int(match[3])


def _gpus(text: str) -> frozenset[str]:
    names = frozenset(name.strip() for name in text.split(","))
    if names in ({AUTO}, {ALL}, {NONE}) or all(re.fullmatch(r"\d+(/\d+)?|(GPU|MIG)-\S+", name) for name in names):
        return names
    raise ValueError(f"{text!r} is not auto, all, none, or a list of GPU indexes or UUIDs")


def _owner_label(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"((?!__)[A-Za-z_]\w*)(?:=([\w./-]+))?", text, re.ASCII)):
        raise ValueError(f"{text!r} is not NAME or NAME=POD_LABEL, such as team or app=app.kubernetes.io/name")
    return match[1], match[2] or match[1]


def parse_moment(text: str) -> float:
    """A Unix time, or an ISO 8601 date and time, as a Unix time."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as 2026-03-01T14:00Z") from None


TUNABLE: dict[str, Callable[[str], object]] = {
    "interval": duration(0.01, DAY),
    "sustain": duration(0.1, 30 * DAY),
    "expect-growth": _limit,
    "own-gpus": _gpus,
    "warmup": duration(0, 365 * DAY),
    "deadline": duration(1, 365 * DAY),
}
"""The options that a pod may set for its sidecar."""


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorate in reversed(options):
            command = decorate(command)
        return command

    return apply


def interval_option(default: str | None, text: str) -> Callable[[Command], Command]:
    return option("--interval", type=TUNABLE["interval"], default=default, metavar="DURATION", help=text)


def sustain_option(default: str | None, note: str = "") -> Callable[[Command], Command]:
    text = f"How long growth must last to be called a leak.{note}"
    return option("--sustain", type=TUNABLE["sustain"], default=default, metavar="DURATION", help=text)


limit_option = option("--limit", type=_limit, metavar="SIZE", help="The memory limit, in place of the one found.")
_BY_DESIGN = "Growth by design, such as a replay buffer's. It is not called a leak until this is exceeded."
expect_growth_option = option("--expect-growth", type=_limit, metavar="SIZE", help=_BY_DESIGN)
_WARMUP = "How long after its start the job's memory grows by design. That growth is never critical."
_DEADLINE = "How long after its start the job is ended anyway. A later death by memory is never critical."
schedule_options = together(
    option("--warmup", type=TUNABLE["warmup"], metavar="DURATION", help=_WARMUP),
    option("--deadline", type=TUNABLE["deadline"], metavar="DURATION", help=_DEADLINE),
)
report_option = option("--report", metavar="FILE", help="Write the findings to this .html or .json file.")
_WATCH_FOR = "How long to watch. A slow or uneven leak takes longer to show."
duration_option = option("--duration", type=duration(1, DAY), default="60s", metavar="DURATION", help=_WATCH_FOR)
fail_on_leak_option = option("--fail-on-leak", is_flag=True, help="Exit with 3 if all else succeeded but memory leaks.")
pid_option = option("--pid", type=click.IntRange(1, 2**22), metavar="PID", help="Only this process's tree.")
_OWN_GPUS = "GPUs that the job has to itself, so that all their growth counts: auto, all, none, or indexes or UUIDs."
own_gpus_option = option("--own-gpus", type=_gpus, default=AUTO, metavar="GPUS", help=_OWN_GPUS)
_OWNER = "A label for the series about a pod, with the value of that pod's label. Repeatable."
owner_label_option = option("--owner-label", type=_owner_label, multiple=True, metavar="NAME[=POD_LABEL]", help=_OWNER)


_LEVELS = click.Choice(logs.LEVELS, case_sensitive=False)
_FORMATS = click.Choice(list(logs.FORMATTERS), case_sensitive=False)
log_level_option = option("--log-level", type=_LEVELS, default="info", help="The least severe records to log.")
log_options = together(log_level_option, option("--log-format", type=_FORMATS, default="text", help="The log format."))


def start_logging(level: str, log_format: str) -> None:
    logs.configure(level, logs.FORMATTERS[log_format])


def tls_options(served: str) -> Callable[[Command], Command]:
    return together(
        option("--tls-cert", metavar="FILE", help=f"Serve {served} over TLS. The file is read again when it changes."),
        option("--tls-key", metavar="FILE", help="The key of --tls-cert."),
    )
