"""The dashboard of one training job. Its time range extends into the future, to show the forecast."""

from grafana_foundation_sdk.builders import dashboard

from grafana import panels, risk
from grafana.job import finding, graphs, markers
from grafana.panels import About


def build() -> dashboard.Dashboard:
    about = About("memslope / Job", "Whether a job leaks memory, when it will run out, and why.")
    in_namespace = 'namespace="$namespace"'
    # Grafana replaces a job that is not in the list with the first that is, and a job can die before it is scraped.
    of_jobs = '__name__=~"memslope_source_up|memslope_container_death_timestamp_seconds"'
    board = (
        risk.with_thresholds(panels.new_dashboard("memslope-job", about))
        .time("now-8h", f"now+{graphs.FORECAST_HOURS}h")
        .with_variable(panels.variable("namespace", "Namespace", f'{{{of_jobs}, workload!=""}}'))
        .with_variable(panels.variable("workload", "Job", f"{{{of_jobs}, {in_namespace}}}"))
        .with_variable(
            panels.multiple_choice("pod", "Pod", f'memslope_source_up{{{in_namespace}, workload="$workload"}}')
        )
    )
    for variable in graphs.variables():
        board.with_variable(variable)
    for panel in (
        *finding.urgency(),
        *finding.context(),
        finding.causes(),
        graphs.against_limit(),
        graphs.by_process(),
    ):
        board.with_panel(panel)
    # A row that is given its panels starts collapsed, and Grafana runs their queries only when it is opened.
    details = dashboard.Row("Details: growth rates, verdicts, kinds of memory, descriptors, workers and allocators")
    for build_graph in (
        graphs.rates,
        graphs.verdicts,
        graphs.kinds,
        graphs.descriptors,
        graphs.groups,
        graphs.allocators,
    ):
        details.with_panel(build_graph())
    board.with_row(details)
    for annotation in markers.annotations():
        board.annotation(annotation)
    return board
