"""The fleet dashboard. It reads no series of processes, and works without the recording rules."""

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table

from grafana import panels
from grafana.blindness import blind_spots
from grafana.panels import NEVER, About, colours, properties

JOB = "namespace, workload, workload_kind"
ROW = f"{JOB}, resource"
HERE = 'namespace=~"$namespace"'
JOB_LINK = {
    "title": "Open the job",
    "url": "/d/memslope-job?var-datasource=${datasource}"
    "&var-namespace=${__data.fields.Namespace:percentencode}&var-workload=${__data.fields.Job:percentencode}",
}


def series(name: str, *matchers: str) -> str:
    return f"memslope_{name}{{{', '.join((HERE, *matchers))}}}"


LEFT = series("container_time_to_limit_seconds")
LEAKING = f"{series('container_leaking')} == 1"
# The rules' condition, which a test holds it to. The chart replaces "< 600 unless" and "within 10m of" by its value.
IMMINENT = f"{LEFT} < 600 unless {LEFT} > time() - {series('container_growth_onset_timestamp_seconds')}"
AT_RISK = f"({LEAKING} or {IMMINENT})"
WATCHED = series("container_memory_bytes", 'resource="host"')
GPUS = f"""count by ({JOB}, pod, gpu) ({series("container_memory_bytes", 'resource="gpu"')})"""
GPUS_AT_RISK = f"count by ({JOB}) ({GPUS} and on ({JOB}) {AT_RISK})"
ROWS = f"group by ({ROW}) {AT_RISK}"


def count(about: About, expression: str, colour: str | None) -> stat.Panel:
    """Zero only while something is watched."""
    scale = colours("green", {1: colour}) if colour else colours("text")
    query = prometheus.Dataquery().ref_id("A").expr(f"{expression} or 0 * count({WATCHED})").instant()
    return panels.figure(about, 6, "none", scale).with_target(query)


def jobs_at_risk() -> table.Panel:
    about = About(
        "Leaking jobs, soonest to die first",
        "A row for each memory of a job that leaks, or is within 10m of its limit. Its rate is the "
        "fastest container's, and its time left the soonest's. "
        "All the job's GPUs are at risk, since one rank's death ends the others.",
    )
    figures = {
        "Time left": f"min by ({ROW}) ({LEFT} and {AT_RISK}) or {NEVER:g} * {ROWS}",
        "Rate": f"max by ({ROW}) ({series('container_slope_bytes_per_second')} and {AT_RISK})",
        "Verdict": f"max by ({ROW}) ({series('container_verdict')} and {AT_RISK})",
        "Pods": f"count by ({ROW}) (count by ({ROW}, pod) {AT_RISK})",
        "GPUs at risk": f"{ROWS} * on ({JOB}) group_left () {GPUS_AT_RISK} or 0 * {ROWS}",
    }
    labels = {"namespace": "Namespace", "workload": "Job", "workload_kind": "Kind", "resource": "Memory"}
    coloured = {"custom.cellOptions": {"type": "color-text"}}
    left = {"unit": "dtdurations", "mappings": panels.NO_FORECAST, "thresholds": panels.URGENCY.build(), **coloured}
    return (
        panels.listing(about, labels, figures, sort_by="Time left")
        .no_value("No leak is reported")
        .override_by_name("Job", properties({"links": [JOB_LINK]}))
        .override_by_name("Time left", properties(left))
        .override_by_name("Rate", properties({"unit": "binBps"}))
        .override_by_name("Verdict", properties({"mappings": panels.VERDICTS, **coloured}))
    )


def unseen() -> table.Panel:
    about = About(
        "Where memslope is blind",
        "A leak here could go unseen. The agent's log has each fix. A pod without GPUs needs no NVML.",
    )
    labels = {"namespace": "Namespace", "workload": "Job", "problem": "Problem"}
    panel = panels.listing(about, labels, {"Pods": blind_spots()}, sort_by="Namespace")
    return panel.override_by_name("Job", properties({"links": [JOB_LINK]}))


def build() -> dashboard.Dashboard:
    leaks = About("Jobs at risk", "Jobs that leak, or are within 10m of a limit.")
    gpus = About("GPUs at risk", "The watched GPUs of those jobs.")
    blind = About("Blind spots", "The rows of the table below, in which a leak could go unseen.")
    watched = About("Pods watched", "Pods of which memslope has a present figure. With no data, nothing is watched.")
    history = About("Leaking jobs over time", "By the memory that leaks.")
    leaking_jobs = f"count by (resource) (count by ({ROW}) ({LEAKING})) or 0 * count by (resource) ({WATCHED})"
    return (
        panels.new_dashboard(
            "memslope-fleet", About("memslope / Fleet", "Which training jobs leak, and what is unseen.")
        )
        .time("now-6h", "now")
        .with_variable(panels.variable("namespace", "Namespace", "memslope_source_up", several=True))
        .with_panel(count(leaks, f"count(count by ({JOB}) {AT_RISK})", "red"))
        .with_panel(count(gpus, f"sum({GPUS_AT_RISK})", "red"))
        .with_panel(count(blind, f"count({blind_spots()})", "orange"))
        .with_panel(count(watched, f"count(count by (namespace, pod) ({WATCHED}))", None))
        .with_panel(jobs_at_risk())
        .with_panel(unseen())
        .with_panel(
            panels.chart(history, 24, "none", {"{{resource}}": leaking_jobs}).decimals(0).min(0).max_data_points(200)
        )
    )
