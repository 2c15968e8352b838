"""The markers for restarts and deaths by memory on every graph of the job dashboard."""

from collections.abc import Iterator

from grafana_foundation_sdk.builders import dashboard

from grafana import panels
from grafana.job.selectors import series

OOM_KILL = 'kind="oom-kill"'


def annotations() -> Iterator[dashboard.AnnotationQuery]:
    def marker(name: str, colour: str, expression: str) -> dashboard.AnnotationQuery:
        query = dashboard.AnnotationQuery().name(name).datasource(panels.DATASOURCE).enable(True).icon_color(colour)
        return query.expr(expression).step("1m").title_format(name).text_format("{{pod}} {{container}}")

    starts = series("container_start_time_seconds")
    in_place = f"{starts} > min_over_time({starts}[1h]) + 5"
    # The pods of one job can start minutes apart, so a new pod is a restart only after ten minutes.
    in_new_pod = f"{starts} > time() - 300 > scalar(min(min_over_time({starts}[1h]))) + 600"
    restarts = f"1000 * max by (pod, container) ({in_place} or {in_new_pod})"
    yield marker("Restart", "text", restarts).use_value_for_time(True)
    seen = f"last_over_time({series('container_processes')}[5m])"
    of_kubernetes = (
        'kube_pod_container_status_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 or '
        'kube_pod_container_status_last_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 '
        'and on (pod, container) increase(kube_pod_container_status_restarts_total{namespace="$namespace"}[2m]) > 0'
    )
    counted = f"increase({series('container_oom_kills_total')}[2m]) > 0"
    killed = f"{counted} or ({of_kubernetes}) and on (pod, container) {seen}"
    deaths = series("container_death_timestamp_seconds")
    # The controller and the node agent go on exporting a death, which is marked at its own time.
    described = f"1000 * max by (pod, container) ({deaths})"
    recent = f"last_over_time({series('container_death_timestamp_seconds', OOM_KILL)}[5m])"
    bare = f"1000 * time() * group by (pod, container) ({killed}) unless on (pod, container) {recent}"
    yield marker("Death by memory", "purple", f"{described} or {bare}").use_value_for_time(True)
