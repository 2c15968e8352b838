"""Turns the bars that come and go into one count of training steps, and a total where the end is certain."""

from __future__ import annotations

from .bars import Bar, open_bars
from .sites import Site, find_disabled_bar, find_sites

_MAX_SEARCHES = 20
"""A bar whose loop was not found in this many samples is looked for only at every such sample."""


class _Pass:
    """One bar that is counted. If it is of epochs, and has a bar of batches inside, it is counted in batches."""

    def __init__(self, bar: Bar) -> None:
        self.bar, self.done = bar, 0
        self._batches: Bar | None = None  # The first bar inside it.
        self._is_regular = True

    @property
    def length(self) -> int | None:
        return self.bar.total and self.bar.total * self._per_epoch if self._is_regular else None

    @property
    def _per_epoch(self) -> int:
        return (self._batches and self._batches.total) or 1

    def update(self, bar: Bar, inner: Bar | None) -> None:
        self.bar, within = bar, 0
        first = self._batches = self._batches or inner
        if inner and first and inner.site and first.site and inner.site.key == first.site.key:
            self._is_regular &= inner.total == first.total
            within = min(inner.done, self._per_epoch)
        self.done = max(self.done, bar.done * self._per_epoch + within)


class BarCounter:
    def __init__(self) -> None:
        self._sites: dict[tuple[int, float], Site | None] = {}
        self._wrappers: set[tuple[int, float]] = set()  # Outer bars whose steps the bars inside them count.
        self._searches = 0
        self._pass: _Pass | None = None
        self._earlier = 0  # The steps of the passes before it.

    def read(self, started_after: float) -> tuple[int, int | None] | None:
        """The step and total, or None if no training bar is open."""
        bars = [bar for bar in self._placed_bars() if bar.started > started_after]
        bars = [bar for bar in bars if bar.key not in self._wrappers and (self._is_followed(bar) or bar.counts_steps)]
        if not bars:
            disabled = None if self._sites or started_after else find_disabled_bar()
            return (disabled.done, None) if disabled and disabled.counts_steps else None
        bar, inner = self._choose(bars)
        current = self._pass
        if current is None or bar.key != current.bar.key or bar.done < current.bar.done:
            if current and _is_aside(bar, current.bar):
                return None
            self._earlier = self._steps_before(bar)
            current = self._pass = _Pass(bar)
        current.update(bar, inner)
        is_whole = bar.spans_the_run and not self._earlier
        return self._earlier + current.done, current.length if is_whole else None

    def _is_followed(self, bar: Bar) -> bool:
        """Once a bar has counted steps, a change of its description does not end that."""
        return bool(self._pass and self._pass.done and self._pass.bar.key == bar.key)

    def _placed_bars(self) -> list[Bar]:
        bars = open_bars()
        self._searches = self._searches + 1 if all(bar.key in self._sites for bar in bars) else 0
        for bar in bars:
            bar.site = self._sites.get(bar.key)
        is_due = self._searches < _MAX_SEARCHES or not self._searches % _MAX_SEARCHES
        if is_due and any(bar.site is None and not bar.is_labelled_otherwise for bar in bars):
            find_sites(bars)
        self._sites = {bar.key: bar.site for bar in bars}
        self._wrappers &= self._sites.keys()
        return bars

    def _choose(self, bars: list[Bar]) -> tuple[Bar, Bar | None]:
        """The bar to count, and the bar of batches inside it. An older bar that is not around it was left open."""
        placed = [bar for bar in bars if bar.site] or bars
        bar, inner = placed[-1], None
        for outer in reversed(placed[:-1]):
            enclosing = bar.site.enclosing if bar.site else []
            if not outer.site or outer.site.key not in enclosing:
                continue
            if not (outer.counts_epochs or (outer.total and bar.total and outer.total < bar.total)):
                bar, inner = (bar, inner) if inner else (outer, None)
            elif bar.total and inner is None and enclosing[0] == outer.site.key:
                bar, inner = outer, bar
                continue
            if bar is not outer:
                self._wrappers.add(outer.key)
        return bar, inner

    def _steps_before(self, bar: Bar) -> int:
        """The steps that came before a new bar, or 0 if it begins a new run."""
        if self._pass is None or self._pass.bar.key in self._wrappers:
            return self._earlier
        last, site = self._pass.bar, bar.site
        is_repeat = bar.address == last.address if site is None or last.site is None else site.key == last.site.key
        was_reset = is_repeat and bar.is_manual and bar.address == last.address
        if bar.spans_the_run and not was_reset:
            return 0
        # The end of the last bar fell between two samples, and whole epochs may have.
        epochs = 1
        if is_repeat and site and last.site and site.epoch is not None and last.site.epoch is not None:
            epochs = max(1, site.epoch - last.site.epoch)
        return self._earlier + epochs * max(self._pass.done, self._pass.length or 0)


def _is_aside(bar: Bar, last: Bar) -> bool:
    """Whether a bar takes turns with a clearer one of training, as an evaluation without a description does."""
    if not (bar.site and last.site) or bar.site.key == last.site.key:
        return False
    shares_a_loop = bool(set(bar.site.enclosing) & set(last.site.enclosing))
    return shares_a_loop and last.is_clearly_training and not bar.is_clearly_training
