"""A client of the query API of Prometheus, Thanos or Mimir."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any

from memslope.text import printable

_MAX_ANSWER_BYTES = 256 * 2**20
_SERVER_FAILURES = (401, 403, 429, 502, 503, 504)  # Statuses that no change to the query would cure.


class QueryError(Exception):
    """A request that got no usable answer. `status` is None if no answer came at all."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AnswerTooLargeError(QueryError):
    """The answer is over 256 MiB."""


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class QueryApi:
    """One server. `headers` is called for each request, as tokens are rotated. Methods raise QueryError."""

    def __init__(
        self, url: str, headers: Callable[[], Mapping[str, str]], timeout: float, tls: ssl.SSLContext | None = None
    ) -> None:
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
        if status in _SERVER_FAILURES:
            cause = str(answer.get("error") or answer.get("message"))[:200]
            raise QueryError(f"HTTP {status}: {printable(cause)}", status)
        return answer
