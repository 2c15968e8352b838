"""The top of the job dashboard: how urgent the growth is, and what causes it."""

from collections.abc import Iterator

from grafana_foundation_sdk.builders import common, stat, table
from grafana_foundation_sdk.models.common import TableCellHeight

from grafana import blind_spots, panels, risk, wording
from grafana.job.selectors import LAST_SAMPLE_TIME, MEMORY, last, last_in_range, newest, series
from grafana.panels import NEVER, About, colours, properties
from grafana.tables import MEMORY_COLUMN, WRAPPED, Column, table_panel

AT_RISK = risk.at_risk(series)
# A figure shows its last value in the time range. One that does not apply needs a value too, or an old one would stay.
WATCHED = f"group({series('source_up')})"
JUDGED = f"group({series('container_leaking')})"
NOTHING_LEFT = -1  # In place of the last forecast of a job that has died.
NO_FIGURE = panels.NO_FORECAST + panels.named_values({NOTHING_LEFT: ("-", "text")})
_THIS_JOB = 'label_replace(vector(1), "workload", "$workload", "", "")'
BLIND_SPOTS = f"count(({blind_spots.query()}) and on (workload) {_THIS_JOB})"


def _figure(about: About, width: int, unit: str, queries: dict[str, str], size: int = 28) -> stat.Panel:
    """`queries` is {name: expression}, and `size` is that of the figures' text."""
    # By default a narrow panel gets so few points that none might fall within 5 minutes of the last sample.
    panel = panels.stat_panel(about, width, unit, colours("text")).max_data_points(400)
    # Left to itself, Grafana would make the shortest figure the largest.
    panel.text(common.VizTextDisplayOptions().value_size(size).title_size(14))
    for position, (name, expression) in enumerate(queries.items()):
        panel.with_target(panels.range_query(position, name, expression))
    return panel


def _of_worst_memory(figure: str) -> str:
    """The least among the critical memories, or else among those with a warning, or else among all that have it."""
    return f"min({figure} and {AT_RISK} == 2) or min({figure} and {AT_RISK}) or min({figure})"


def _deaths(*matchers: str) -> str:
    return last_in_range(series("container_death_timestamp_seconds", *matchers))


def urgency() -> Iterator[stat.Panel]:
    about = About(
        "Risk",
        "Warning while the job leaks. Critical while the evidence says that it will soon die. Died if a death by "
        "memory is the last that is known of it. None seen if the job has a blind spot.",
    )
    death = f"max({_deaths()})"
    died = f"group({death} unless max({LAST_SAMPLE_TIME}) > {death} + 120)"
    in_order_of_precedence = (
        f"{panels.DIED} * {died}",
        f"max{AT_RISK}",
        f"{panels.NONE_SEEN} * ({JUDGED} and {BLIND_SPOTS})",
        f"0 * {JUDGED}",
        f"{panels.UNKNOWN} * group({WATCHED} or {BLIND_SPOTS})",
    )
    level = " or ".join(in_order_of_precedence)
    yield _figure(about, 3, "none", {"risk": level}).mappings(panels.RISKS)

    about = About("Time left", "Time until a limit, at the current growth rate. The risk says whether to expect that.")
    seconds = series("container_time_to_limit_seconds")
    left = f"{NOTHING_LEFT} * {died} or {_of_worst_memory(seconds)} or {NEVER:g} * {WATCHED}"
    yield _figure(about, 3, "s", {"time left": left}).decimals(1).mappings(NO_FIGURE)

    about = About("Steps left to limit", "Training steps until that limit, at the current pace. It needs the probe.")
    slope, per_step = series("container_slope_bytes_per_second"), series("container_bytes_per_step")
    pace = f"min({slope} / ({per_step} > 0))"
    steps = f"floor(({_of_worst_memory(seconds)}) * {pace}) or {NEVER:g} * group({series('progress_step')})"
    panel = _figure(about, 3, "locale", {"steps left": f"{NOTHING_LEFT} * {died} or {steps}"})
    yield panel.mappings(NO_FIGURE).no_value("unknown")

    about = About("Growth", "The fastest growth among the job's memories. The figure per step needs the probe.")
    fastest = f"(max({slope} and {series('container_verdict')} >= 2) or 0 * {JUDGED})"
    rates = {
        "rate": panels.in_gib_per_hour(fastest),
        "per step": f"max({per_step}) or 0 * group({series('progress_step')})",
    }
    panel = _figure(about, 4, panels.GIB_PER_HOUR, rates, size=22)
    yield panel.override_by_query("B", properties({"unit": "bytes"}))


def context() -> Iterator[stat.Panel]:
    """How far the job has come, and how far the other figures can be believed."""
    about = About("Progress", "The job's step and its total, from the probe. It ends at its last step or its deadline.")
    progress = {
        "step": f"max({series('progress_step')})",
        "of": f"max({series('progress_total_steps')})",
        "ends": f"1000 * max({series('job_end_timestamp_seconds')})",
    }
    panel = _figure(about, 5, "locale", progress, size=16).no_value("needs the probe")
    yield panel.override_by_query("C", properties({"unit": "dateTimeFromNow"}))

    about = About("Last sample", "When the job was last measured in this time range. The other figures are of then.")
    taken = f"1000 * max({series('last_sample_timestamp_seconds')})"
    yield _figure(about, 3, "dateTimeFromNow", {"taken": taken}, size=16)

    about = About("Blind spots", "Problems that could hide a leak in this job. The fleet dashboard lists them.")
    problems = f"{BLIND_SPOTS} or 0 * {WATCHED}"
    yield _figure(about, 3, "none", {"problems": problems}).thresholds(colours("text", {0: "green", 1: "orange"}))


def _diagnoses() -> str:
    """Each container's latest diagnosis. Of containers that have the same one, only that with the least time left."""
    diagnosis = "resource, code_location, holder, cause, likely, evidence, next_step"
    diagnoses = newest("container_diagnosis_info")
    left = f"min by ({MEMORY}) {last('container_time_to_limit_seconds')}"
    by_time_left = f"0 * {diagnoses} + on ({MEMORY}) group_left () {left} or {NEVER:g} + 0 * {diagnoses}"
    worst = f"({diagnoses} and bottomk by ({diagnosis}) (1, {by_time_left}))"
    suspects = f"{newest('container_suspect_slope_bytes_per_second')} ^ 0"
    blamed = f"{worst} * on ({MEMORY}) group_left (process, rank, group) {suspects} or on ({diagnosis}) {worst}"
    # With a holder, the evidence only repeats that and the line.
    return f'label_replace({blamed}, "evidence", "", "holder", ".+")'


def _latest_deaths() -> str:
    """The latest death of each kind, under the labels of a diagnosis. An account with an explanation comes first."""
    explained = _deaths('explanation!=""')
    latest = f"topk by (kind) (1, {explained} or on (kind) {_deaths()})"
    named = wording.with_died_of(f'label_replace({latest}, "pattern", "($1)", "pattern", "(.+)")')
    as_cause = wording.with_prefix(wording.joined(named, "cause", "died_of", "pattern"), "cause", "died:")
    return f'label_join({as_cause}, "evidence", "", "explanation")'


def causes() -> table.Panel:
    about = About(
        "What memslope found",
        "The latest diagnoses and deaths in this time range. Where containers have the same diagnosis, the pod and the "
        "process are those that are worst off. The holder is the variable that keeps the memory, and the line is the "
        "one that adds to it. Both need the probe. If the evidence does not show one cause, the likely ones are "
        "listed, with a way to test the first.",
    )
    found = wording.with_process_name(f"{_diagnoses()} or {_latest_deaths()}")
    with_cause = wording.joined(wording.with_prefix(found, "likely", "likely:"), "cause", "cause", "likely")
    columns = (
        MEMORY_COLUMN,
        Column("Line", "code_location", width=230, look=WRAPPED),
        Column("Holder", "holder", width=200, look=WRAPPED),
        Column("Process", "process_name", width=130, look=WRAPPED),
        Column("Pod", "pod", width=150, look=WRAPPED),
        Column("Cause", "cause", width=240, look=WRAPPED),
        # Grafana measures only one cell for a row's height. At equal widths, the longer text is also the taller.
        Column("Evidence", "evidence", look=WRAPPED),
        Column("Next step", "next_step", look=WRAPPED),
    )
    rows = f"1000 * max by ({', '.join(column.label for column in columns)}) ({with_cause})"
    when = Column("Last seen", query=rows, width=115, look={"unit": panels.DAY_AND_TIME})
    empty = "No sustained growth and no death by memory is reported in this time range"
    panel = table_panel(about, (*columns, when), empty=empty, sort_by=("-Last seen",)).height(6)
    # A text that Grafana measures as one line can still wrap, and two lines fit into a large row.
    return panel.cell_height(TableCellHeight.LG)
