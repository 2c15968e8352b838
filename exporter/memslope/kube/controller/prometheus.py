"""Instant queries whose answers can be acted on: whole, and from a server whose clock is right."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from memslope.text import printable
from memslope.units import format_duration
from memslope.web.query_api import QueryApi, QueryError

_WAITS = (0.5, 2.0)
_RETRY_SECONDS = 10.0


class BlindError(Exception):
    """Prometheus is down, stale or answers in part."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message[:400]))


class Row(NamedTuple):
    labels: Mapping[str, str]
    points: Sequence[tuple[float, float]]
    """Times and values, of which an instant vector has one."""

    @property
    def value(self) -> float:
        return self.points[-1][1]


class Prometheus:
    def __init__(self, api: QueryApi, matchers: Sequence[str] = (), waits: Sequence[float] = _WAITS) -> None:
        """`matchers` go into every selector."""
        self._api, self._matchers, self._waits = api, matchers, waits

    def select(self, names: str, *matchers: str) -> str:
        """`names` is a pattern, without the common prefix."""
        name = f'__name__=~"memslope_({names})"' if "|" in names else f'__name__="memslope_{names}"'
        return "{" + ",".join([name, *matchers, *self._matchers]) + "}"

    def now(self, max_skew: float) -> float:
        """The server's time, to which all queries of a pass are tied. Raises BlindError."""
        rows = self.query("vector(time())")
        if not rows:
            raise BlindError(f"{self._api.url} does not tell its time")
        if (skew := abs(rows[0].value - time.time())) > max_skew:
            raise BlindError(f"the time of {self._api.url} is off by {format_duration(skew)}")
        return rows[0].value

    def query(self, expression: str, at: float | None = None) -> list[Row]:
        """Raises BlindError."""
        # Thanos would otherwise leave out a store that is down.
        answer = self._ask({"query": expression, "partial_response": "false", **({"time": at} if at else {})})
        if answer.get("status") != "success":
            raise BlindError(f"{self._api.url} refused a query: {answer.get('error') or answer.get('message')}")
        # VictoriaMetrics has a field for it.
        if answer.get("warnings") or answer.get("isPartial"):
            warnings = "; ".join(map(str, answer.get("warnings") or ()))
            raise BlindError(f"{self._api.url} answers in part: {warnings}".removesuffix(": "))
        try:
            return [row for entry in answer["data"]["result"] if (row := _row(entry)).points]
        except (LookupError, TypeError, ValueError):
            raise BlindError(f"the answer of {self._api.url} is not that of the query API") from None

    def _ask(self, parameters: Mapping[str, str | float]) -> dict[str, Any]:
        waits, began = list(self._waits), time.monotonic()
        while True:
            try:
                return self._api.ask("query", parameters, post=True)
            except OSError as error:
                raise BlindError(f"cannot read {error.filename}: {error.strerror}") from None
            except QueryError as error:
                status = error.status or HTTPStatus.SERVICE_UNAVAILABLE
                # After a timeout, it is better to tell of the trouble than to wait as long again.
                patient = waits and time.monotonic() - began < _RETRY_SECONDS
                if not patient or not (status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.BAD_GATEWAY):
                    denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
                    advice = ". Check the credentials and the tenant" if denied else ""
                    raise BlindError(f"{self._api.url}: {error}{advice}") from None
            time.sleep(waits.pop(0))


def any_of(label: str, names: Iterable[str]) -> str:
    """A matcher for names of Kubernetes objects, in which only the dot needs care."""
    return f"{label}=~`" + "|".join(sorted(set(names))).replace(".", r"\.") + "`"


def _row(entry: Any) -> Row:
    points = ((float(at), float(value)) for at, value in entry.get("values") or [entry["value"]])
    return Row(dict(entry["metric"]), [point for point in points if math.isfinite(point[1])])
