"""Trouble with one pod or one namespace must not stop the rest, nor make a pass last for ever."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from memslope.kube.api import ApiError
from memslope.kube.controller.cluster import Cluster, DeposedError
from memslope.kube.controller.ledger import LedgerError

_MOST_FAILURES = 3

T = TypeVar("T")


class Steps:
    """Of one pass. A request that fails has had its retries, and so has taken seconds."""

    def __init__(self, cluster: Cluster, on_error: Callable[[], None]) -> None:
        self._cluster, self._on_error = cluster, on_error
        self.troubles: list[str] = []
        self._in_a_row: Counter[str | None] = Counter()
        self._unanswered = 0

    def note(self, trouble: str) -> None:
        self._on_error()
        self.troubles.append(trouble)

    def attempt(self, about: str, namespace: str | None, work: Callable[[], T]) -> T | None:
        """None if it fails or is left out. Raises DeposedError."""
        if max(self._in_a_row[namespace], self._unanswered) >= _MOST_FAILURES:
            return None
        self._cluster.insist_on_leading()
        try:
            result = work()
        except DeposedError:
            raise
        except Exception as error:
            self.note(f"{about}: {error if isinstance(error, ApiError | LedgerError) else repr(error)}")
            if isinstance(error, ApiError) and error.may_pass:
                self._in_a_row[namespace] += 1
                self._unanswered += error.status is None
            return None
        self._in_a_row[namespace] = self._unanswered = 0
        return result
