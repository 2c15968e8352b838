"""The PromQL for the risk of each container's memories, which both dashboards colour, sort and count by."""

from collections.abc import Callable

from grafana_foundation_sdk.builders import dashboard

from grafana import panels
from memslope.analysis.risk import IMMINENT_SECONDS, NEAR_SECONDS

Selector = Callable[[str], str]  # Gives the selector of a metric, from its name without `memslope_`.


def with_thresholds(board: dashboard.Dashboard) -> dashboard.Dashboard:
    """Add the variables that the queries below use."""
    of_old = "For sidecars of release 0.1.0: the seconds left under which"
    near = panels.setting("near_limit", f"{NEAR_SECONDS:.0f}", f"{of_old} a leak is critical.")
    imminent = panels.setting("imminent_limit", f"{IMMINENT_SECONDS:.0f}", f"{of_old} any growth is critical.")
    return board.with_variable(near).with_variable(imminent)


def at_risk(series: Selector) -> str:
    """The memories with a risk: 1 for warning and 2 for critical, as the agent says.

    Every memory of the fleet has `risk` and `leaking`, so each is read once, and filtered before any join.
    """
    return f"({series('container_risk')} > 0 or {_fallback(series)})"


def _fallback(series: Selector) -> str:
    """FALLBACK for the sidecars of release 0.1.0, which export no risk: 2 where the alert rules page for them."""
    old_left = f"({series('container_time_to_limit_seconds')} unless {series('container_forecast_trusted')})"
    onset = series("container_growth_onset_timestamp_seconds")
    imminent = f"{old_left} < $imminent_limit unless {old_left} > time() - {onset}"
    leak = f"({series('container_leaking')} == 1) + ({old_left} < bool $near_limit or 0 * {onset})"
    return f"2 + 0 * ({imminent}) or {leak}"
