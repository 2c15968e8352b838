"""A Prometheus that a user named on the command line, with errors that say which option would help."""

from typing import Any

from memslope.importers.trace import TraceError
from memslope.text import printable
from memslope.web.query_api import AnswerTooLargeError, QueryApi, QueryError

_TIMEOUT_SECONDS = 130  # Prometheus gives up on a query after 2 min, and then says why.
_MAX_GET_LENGTH = 2000


def refuse_error(answer: Any) -> None:
    if isinstance(answer, dict) and answer.get("status") == "error":
        raise TraceError(f"Prometheus refused the query: {printable(str(answer.get('error'))[:300])}")


class PrometheusServer:
    """Asks one server, from any thread, and keeps its warnings as notes. Raises TraceError."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            self._api = QueryApi(url, lambda: headers, _TIMEOUT_SECONDS)
        except QueryError as error:
            raise TraceError(str(error)) from None
        self.url = self._api.url  # Without credentials.
        self._warnings: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        return [f"Prometheus warns: {text}" for text in self._warnings]

    def ask(self, endpoint: str, parameters: dict[str, str | float]) -> Any:
        """The `data` of the answer."""
        is_long = sum(len(str(value)) for value in parameters.values()) > _MAX_GET_LENGTH
        try:
            answer = self._api.ask(endpoint, parameters, post=is_long)
        except AnswerTooLargeError as error:
            raise TraceError(f"{error}. Ask for a shorter time with --since") from None
        except QueryError as error:
            if error.status in (401, 403):
                raise TraceError(f"{error}. Give credentials with --header") from None
            is_wrong_url = error.status and error.status < 429  # From there on, the server is busy or failing.
            advice = ". Is this the base URL of a Prometheus?" if is_wrong_url else ""
            raise TraceError(f"{error}{advice}") from None
        refuse_error(answer)
        self._warnings |= dict.fromkeys(printable(str(text)[:200]) for text in answer.get("warnings") or ())
        return answer.get("data", answer)
