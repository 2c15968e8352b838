"""Picks the best source of progress: the job's own report, then a framework's trainer, then tqdm's bars."""

from __future__ import annotations

import sys
from time import time

from ..reported import read_reported
from .counting import BarCounter
from .trainers import read_trainer


class ProgressTracker:
    def __init__(self, *, reads_stacks: bool) -> None:
        self._reads_stacks = reads_stacks
        self._bars = BarCounter()
        self._trainer_seen = 0.0  # In Unix time, as a bar's start is.
        self._latest: dict[str, object] | None = None

    def read(self) -> dict[str, object] | None:
        """The `progress` field of an answer. When a run is over its last figures stay, marked as not running."""
        try:
            source, counts = self._find()
        except Exception:
            # A library is in mid-import, or is a release that keeps its state elsewhere.
            source, counts = "", None
        if counts:
            self._latest = {"source": source, "step": counts[0], "total": counts[1], "running": True}
        elif self._latest:
            self._latest["running"] = False
        return self._latest

    def _find(self) -> tuple[str, tuple[int, int | None] | None]:
        if reported := read_reported():
            return "job", reported
        if not self._reads_stacks or "tqdm.std" not in sys.modules:  # Lightning and Hugging Face both import it.
            return "", None
        is_running, counts = read_trainer()
        if is_running:
            self._trainer_seen = time()
            return "trainer", counts
        # A bar that was open around a trainer counts trials or folds.
        return "bar", self._bars.read(started_after=self._trainer_seen)
