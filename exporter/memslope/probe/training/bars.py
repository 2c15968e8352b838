"""The tqdm bars that are open, as plain figures, and whether one counts training steps."""

from __future__ import annotations

from ..classes import class_name, class_namespace, loaded
from .remaining_work import MORE_TRAINING, NOTHING
from .values import count, field, fields, text
from .words import DATA_UNITS, EPOCH, EVALUATION, LOADING, READING, TRAINING, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .sites import Site

_MAX_BARS = 16


class Bar:
    """A copy of a bar's figures at one moment."""

    def __init__(self, address: int, state: dict[str, Any]) -> None:
        self.address, self.started = address, state["start_t"]
        self.key = address, self.started  # `reset` begins a new bar.
        self.done, self.total = count(state.get("n")) or 0, count(state.get("total")) or None
        self.initial = count(state.get("initial")) or 0
        iterable = state.get("iterable")
        self.is_manual = iterable is None
        self.range = iterable if type(iterable) is range else None
        self.is_loader = "Loader" in class_name(type(iterable))
        self.description, self.unit = text(state.get("desc")), words_of(text(state.get("unit")))
        self.words = words_of(self.description)
        self.site: Site | None = None

    @property
    def is_labelled_otherwise(self) -> bool:
        """Whether its description or unit is that of loading or evaluation."""
        is_data = self.unit & DATA_UNITS and not self.words & TRAINING
        # A bar of training may show any word beside its loss or epoch, such as mAP.
        is_loading = self.words & LOADING and not self.words & (EPOCH | {"loss"})
        return bool(is_data or is_loading or self.words & EVALUATION)

    @property
    def is_clearly_training(self) -> bool:
        return bool((self.words | self.unit) & TRAINING or (self.site and self.site.body_words & TRAINING))

    @property
    def counts_steps(self) -> bool:
        site = self.site
        if self.is_labelled_otherwise:
            return False
        if (self.words | self.unit) & (TRAINING - EPOCH - {"loss"}) or (site and "backward" in site.body_words):
            return True
        if site is None:
            return self.is_clearly_training
        if site.source_words & (EVALUATION | LOADING) and not self._names_steps(site):
            return False
        if self.is_clearly_training:
            return True
        # Nothing says what it is for. It is taken for training only if nothing else in the job could be.
        is_last = site.remaining_work == NOTHING
        if (
            site.is_library
            or site.remaining_work == MORE_TRAINING
            or site.body_words & (READING if is_last else LOADING)
        ):
            return False
        is_over_batches = self.is_loader or bool((site.body_words | self.words) & {"batch", "batches"})
        return is_over_batches or ((is_last or not self.words) and bool(self.range or self.is_manual or site.enclosing))

    @property
    def counts_epochs(self) -> bool:
        """Whether it is called so. A bar of all steps may well show the epoch, but then with its number."""
        is_titled = self.words & EPOCH and not any(map(str.isdigit, self.description))
        return bool(is_titled or self.unit & EPOCH or (self.site and self._iterates_epochs(self.site)))

    @property
    def spans_the_run(self) -> bool:
        """Whether the job is sure to be done when this bar is full."""
        site = self.site
        if site is None or site.enclosing or site.remaining_work != NOTHING or site.may_restart:
            return False
        if self.words & EPOCH and not self.counts_epochs and not site.body_words & EPOCH:
            return False
        # One pass over the data is an epoch, even where no loop around it shows.
        return not site.header_words & {"loader", "dataloader"} if self.is_manual else self.range is not None

    def _iterates_epochs(self, site: Site) -> bool:
        return not self.is_manual and bool(words_of(site.target) & EPOCH)

    def _names_steps(self, site: Site) -> bool:
        """Whether its loop is plainly over steps or epochs, whatever the function around it is called."""
        is_evaluation = site.source_words & EVALUATION
        return not is_evaluation and bool(words_of(site.target) & TRAINING)


def open_bars() -> list[Bar]:
    """The oldest first. tqdm lists the bars of all its subclasses in one WeakSet, but not the disabled ones."""
    cls = loaded("tqdm.std").get("tqdm")
    references = field(class_namespace(cls).get("_instances"), "data") if cls is not None else None
    bars = []
    for reference in list(references or ())[:_MAX_BARS]:
        instance = reference()
        state = fields(instance)
        # The start is the last thing that a new bar sets.
        if type(state.get("start_t")) is float:
            bars.append(Bar(id(instance), state))
    return sorted(bars, key=lambda bar: bar.started)
