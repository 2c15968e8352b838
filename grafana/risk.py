"""The PromQL for the risk of each container's memories, which both dashboards colour, sort and count by."""

from collections.abc import Callable

Selector = Callable[[str], str]  # Gives the selector of a metric, from its name without `memslope_`.


def query(series: Selector) -> str:
    """0, 1 or 2, as the agent says."""
    return f"({series('container_risk')} or {_fallback(series)})"


def _fallback(series: Selector) -> str:
    """FALLBACK for the sidecars of release 0.1.0, which export no risk: 2 where the alert rules page for them.

    The chart puts prometheusRule.imminentLimit into "< 600 unless", and nearLimit into "< 14400 and".
    """
    left, leaking = series("container_time_to_limit_seconds"), series("container_leaking")
    imminent = f"{left} < 600 unless {left} > time() - {series('container_growth_onset_timestamp_seconds')}"
    return f"2 + 0 * ({imminent} or {left} < 14400 and {leaking} == 1) or {leaking}"
