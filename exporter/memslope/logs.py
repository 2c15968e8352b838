"""Logging: text or JSON lines on standard error, and a count and a traceback for internal errors."""

import json
import logging
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from memslope.console import BackgroundConsole, Console
from memslope.text import printable

LEVELS = ("debug", "info", "warning", "error")
_REPEAT_SECONDS = 600.0
_MAX_MESSAGES_PER_SITE = 3
_MAX_SITES = 256
_MAX_MESSAGE_LENGTH = 2000

Log = logging.Logger | logging.LoggerAdapter[logging.Logger]
log = logging.getLogger(__name__)


class PrefixedLog(logging.LoggerAdapter[logging.Logger]):
    """Begins each message with the name of what it is about, such as a pod."""

    def __init__(self, logger: logging.Logger, prefix: str) -> None:
        super().__init__(logger)
        self._prefix = prefix

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return f"{self._prefix}: {msg}", kwargs


class TextFormatter(logging.Formatter):
    """`2026-03-01T14:05:09.120Z WARNING memslope.agent.state: message`."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return f"{_timestamp(record)} {record.levelname} {record.name}: {_one_line(record)}"

    def formatException(self, ei: object) -> str:  # noqa: N802
        # Indented, so that text in an exception's message cannot pass for a log record.
        return "\n".join(f"  {line}" for line in super().formatException(ei).splitlines())  # type: ignore[arg-type]


class TerminalFormatter(TextFormatter):
    """`memslope: message`, for the commands that a person runs and watches."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return f"memslope: {_one_line(record)}"


class JsonFormatter(logging.Formatter):
    """One object a line, with `time`, `level`, `logger`, `message` and, for an internal error, `traceback`."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {"time": _timestamp(record), "level": record.levelname.lower(), "logger": record.name}
        fields["message"] = _one_line(record)
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return json.dumps(fields)


FORMATTERS: dict[str, logging.Formatter] = {"text": TextFormatter(), "json": JsonFormatter()}


class _ConsoleHandler(logging.Handler):
    """Writes records to a console. With a StreamHandler, a daemon would stop while standard error is blocked."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._console.write([(text, None) for text in self.format(record).split("\n")])
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        self._console.flush()


def configure(level: str, formatter: logging.Formatter, console: Console | None = None) -> None:
    """Send all log records and warnings to standard error. `level` applies to memslope's own loggers."""
    handler = _ConsoleHandler(console or BackgroundConsole())
    handler.setFormatter(formatter)
    # At debug level, the HTTP libraries would log requests with their credentials.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.getLogger("memslope").setLevel(level.upper())
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: internal_errors.report(log, "memslope has to exit", error)
    threading.excepthook = lambda failure: internal_errors.report(log, "A thread has died", failure.exc_value)


def is_json() -> bool:
    """Whether the log is in JSON, so that nothing else may be written to standard error."""
    return any(isinstance(handler.formatter, JsonFormatter) for handler in logging.getLogger().handlers)


class InternalErrors:
    """Counts unexpected exceptions, and logs each distinct one with its traceback at most once in ten minutes.

    Errors are distinct if their type, their call stack or their message differs. A message may hold a changing
    value, so one call stack (a site) gets only a few tracebacks in that time, and cannot crowd out another's.
    """

    def __init__(self) -> None:
        self.count = 0
        self._logged: dict[object, deque[tuple[float, str]]] = {}
        self._lock = threading.Lock()

    def report(self, logger: Log, consequence: str, error: BaseException | None) -> None:
        """`consequence` says what failed and what follows from that."""
        frames = traceback.walk_tb(error.__traceback__ if error else None)
        site = type(error), *((frame.f_code, line) for frame, line in frames)
        now, message = time.monotonic(), repr(error)[:200]
        with self._lock:
            self.count += 1
            recent = self._logged[site] = self._logged.pop(site, deque())
            if len(self._logged) > _MAX_SITES:
                del self._logged[next(iter(self._logged))]
            while recent and now - recent[0][0] >= _REPEAT_SECONDS:
                recent.popleft()
            if len(recent) >= _MAX_MESSAGES_PER_SITE or any(message == logged for _, logged in recent):
                return
            recent.append((now, message))
        logger.error("%s. Internal error %d: %s", consequence, self.count, message, exc_info=error)

    @contextmanager
    def caught(self, logger: Log, consequence: str) -> Iterator[None]:
        """Report an exception in the block, and go on after it."""
        try:
            yield
        except Exception as error:
            self.report(logger, consequence, error)


internal_errors = InternalErrors()


def _timestamp(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _one_line(record: logging.LogRecord) -> str:
    return printable(record.getMessage()[:_MAX_MESSAGE_LENGTH])
