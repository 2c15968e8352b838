"""Instant queries whose answers are safe to act on: complete, and from a server whose clock is right."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from memslope.text import printable
from memslope.units import format_duration
from memslope.web.query_api import QueryApi, QueryError

_RETRY_SECONDS = 10.0  # After a timeout, it is better to report the failure than to wait as long again.


class PrometheusUnavailableError(Exception):
    """Prometheus is down, is stale or gives a partial answer."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message[:400]))


class QueryRow(NamedTuple):
    """One series of an answer."""

    name: str  # The metric's, without `memslope_`.
    labels: Mapping[str, str]
    points: Sequence[tuple[float, float]]  # Times and finite values. An instant vector has one.

    @property
    def value(self) -> float:
        return self.points[-1][1]


class StrictPrometheus:
    """A client that rejects doubtful answers. `matchers` go into every selector, and `retry_delays` are in seconds."""

    def __init__(self, api: QueryApi, matchers: Sequence[str] = (), retry_delays: Sequence[float] = (0.5, 2.0)) -> None:
        self._api, self._matchers, self._retry_delays = api, matchers, retry_delays

    def select(self, names: str, *matchers: str) -> str:
        """A selector for memslope's metrics. `names` is a name or a pattern, without `memslope_`."""
        name = f'__name__=~"memslope_({names})"' if "|" in names else f'__name__="memslope_{names}"'
        return "{" + ",".join([name, *matchers, *self._matchers]) + "}"

    def now(self, max_skew: float) -> float:
        """The server's time, at which all queries of a pass are evaluated. Raises PrometheusUnavailableError."""
        if not (rows := self.query("vector(time())")):
            raise PrometheusUnavailableError(f"{self._api.url} does not tell its time")
        if (skew := abs(rows[0].value - time.time())) > max_skew:
            raise PrometheusUnavailableError(f"the clock of {self._api.url} is off by {format_duration(skew)}")
        return rows[0].value

    def query(self, expression: str, at: float | None = None) -> list[QueryRow]:
        # Without partial_response, Thanos would leave out a store that is down.
        answer = self._ask({"query": expression, "partial_response": "false", **({"time": at} if at else {})})
        url, warnings = self._api.url, "; ".join(map(str, answer.get("warnings") or ()))
        if answer.get("status") != "success":
            raise PrometheusUnavailableError(f"{url} refused a query: {answer.get('error') or answer.get('message')}")
        if answer.get("warnings") or answer.get("isPartial"):  # The second is VictoriaMetrics's field.
            raise PrometheusUnavailableError(f"{url} gave a partial answer: {warnings}".removesuffix(": "))
        try:
            return [row for entry in answer["data"]["result"] if (row := _row(entry)).points]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise PrometheusUnavailableError(f"the answer of {url} is not that of the query API") from None

    def _ask(self, parameters: Mapping[str, str | float]) -> dict[str, Any]:
        retry_delays, began = list(self._retry_delays), time.monotonic()
        while True:
            try:
                return self._api.ask("query", parameters, post=True)
            except OSError as error:
                raise PrometheusUnavailableError(f"cannot read {error.filename}: {error.strerror}") from None
            except QueryError as error:
                status = error.status or HTTPStatus.SERVICE_UNAVAILABLE
                busy = status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.BAD_GATEWAY
                if not (busy and retry_delays and time.monotonic() - began < _RETRY_SECONDS):
                    denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
                    advice = ". Check the credentials and the tenant" if denied else ""
                    raise PrometheusUnavailableError(f"{self._api.url}: {error}{advice}") from None
            time.sleep(retry_delays.pop(0))


def any_of(label: str, names: Iterable[str]) -> str:
    """A matcher for names of Kubernetes objects, in which only the dot needs escaping."""
    return f"{label}=~`" + "|".join(sorted(set(names))).replace(".", r"\.") + "`"


def _row(entry: Any) -> QueryRow:
    points = ((float(at), float(value)) for at, value in entry.get("values") or [entry["value"]])
    name = entry["metric"].get("__name__", "").removeprefix("memslope_")
    return QueryRow(name, entry["metric"], [(at, value) for at, value in points if math.isfinite(value)])
