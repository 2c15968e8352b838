"""Clients of the query API of Prometheus, Thanos or Mimir: a plain one, and one that rejects doubtful answers."""

import base64
import http.client
import json
import math
import re
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from memslope.text import printable
from memslope.units import format_duration

_MAX_ANSWER_BYTES = 256 * 2**20
_RETRY_SECONDS = 10.0  # After a timeout, it is better to report the failure than to wait as long again.
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")  # In a regular expression.
Headers = Callable[[], Mapping[str, str]]


class QueryError(Exception):
    """A request that got no usable answer. `status` is None if no answer came at all."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(printable(message[:400]))
        self.status = status


class AnswerTooLargeError(QueryError):
    """The answer is over 256 MiB."""


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class QueryApi:
    """One server. `headers` is called for each request, as tokens are rotated. Methods raise QueryError."""

    def __init__(self, url: str, headers: Headers, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        try:
            parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise QueryError("it is not an http or https URL")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"  # No password.
        self._headers, self._timeout, self._tls = headers, timeout, tls
        user, password = (urllib.parse.unquote(part or "") for part in (parts.username, parts.password))
        self._login = {"Authorization": basic_auth(user, password)} if user else {}

    def ask(self, endpoint: str, parameters: Mapping[str, str | float], *, post: bool = False) -> dict[str, Any]:
        """The parsed answer of an endpoint, which may report an error in the query. A long query needs `post`."""
        url, form = f"{self.url}/api/v1/{endpoint}", urllib.parse.urlencode(parameters)
        request = urllib.request.Request(url, form.encode()) if post else urllib.request.Request(f"{url}?{form}")
        for name, value in {**self._headers(), **self._login}.items():
            # Credentials must not follow a redirect.
            request.add_unredirected_header(name, value)
        try:
            try:
                response = urllib.request.urlopen(request, timeout=self._timeout, context=self._tls)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                status, body = response.status, response.read(_MAX_ANSWER_BYTES + 1)
        except (OSError, http.client.HTTPException, ValueError) as error:
            # The text of a ValueError can quote a header.
            raise QueryError(f"no answer: {getattr(error, 'reason', type(error).__name__)}") from None
        if len(body) > _MAX_ANSWER_BYTES:
            raise AnswerTooLargeError("its answer is larger than 256 MiB", status)
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict) or not isinstance(answer.get("warnings") or [], list):
            raise QueryError(f"its answer (HTTP {status}) is not that of the query API", status)
        if status in (401, 403, 429, 502, 503, 504):  # No change to the query would cure these.
            cause = str(answer.get("error") or answer.get("message"))[:200]
            raise QueryError(f"HTTP {status}: {cause}", status)
        return answer


class PrometheusUnavailableError(QueryError):
    """Prometheus is down, is stale or gives a partial answer."""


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
            return [row for entry in answer["data"]["result"] if (row := parse_row(entry)).points]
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
    """A matcher for exactly these values. Prometheus looks such a list up in its index, without trying each value."""
    escaped = (_SPECIAL.sub(r"\\\g<0>", name).replace("`", r"\x60") for name in sorted(set(names)))
    return f"{label}=~`{'|'.join(escaped)}`"


def parse_row(entry: Any) -> QueryRow:
    labels, points = entry["metric"], []
    for at, text in entry.get("values") or (entry["value"],):
        if math.isfinite(value := float(text)):
            points.append((float(at), value))
    return QueryRow(labels.get("__name__", "").removeprefix("memslope_"), labels, points)
