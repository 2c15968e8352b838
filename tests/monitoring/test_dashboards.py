"""What can be checked without a cluster. tests/e2e runs every query on real data."""

import json
import re

import pytest

from grafana import generate
from memslope.agent.metrics import HELP
from memslope.model.issues import Reason, Severity, SourceIssue
from tests.support import dashboards, needs
from tests.support.chart import named, render
from tests.support.promtool import (
    GIB,
    HOUR,
    MIB,
    agent,
    check,
    descriptors,
    expect,
    growth,
    issue,
    judged,
    of_pod,
    series,
)

VARIABLES = {"namespace": "ml", "workload": "ft", "pod": ".*"}


def query(board, title, position=0):
    return dashboards.fill(dashboards.panels(board)[title]["targets"][position]["expr"], VARIABLES)


@pytest.fixture
def answers(tmp_path):
    return lambda inputs, *expected: check(tmp_path, {"groups": []}, inputs, expected)


def test_the_committed_files_are_current():
    needs.program("helm")
    files = generate.dashboards() | generate.matchers() | generate.rules()
    stale = [path for path, text in files.items() if path.read_text() != text]
    assert stale == [], "run `make generate`"


@pytest.mark.parametrize("board", ["fleet", "job"])
def test_each_panel_is_described_and_asks_for_metrics_that_exist(board):
    for panel in dashboards.panels(board).values():
        assert panel["description"]
        assert panel["datasource"]["uid"] == "${datasource}"
    asked = set(re.findall(r"memslope_(\w+)", json.dumps(dashboards.load(board))))
    assert asked <= {*HELP, "injector_missed_pods", "injector_sidecar_pods"}
    assert any(name.startswith(("process", "group")) for name in asked) == (board == "job")


def test_nothing_watched_is_not_nothing_wrong(answers):
    watched = series("memslope_container_memory_bytes", GIB, start=10, **of_pod(resource="host"))
    answers(watched, expect(query("fleet", "Jobs at risk"), 5), expect(query("fleet", "Jobs at risk"), 15, ({}, 0)))


def provisioned(objects, board):
    text = named(objects, "ConfigMap", "memslope-dashboards")["data"][f"memslope-{board}.json"]
    return {panel["title"]: panel for panel in json.loads(text)["panels"]}


@pytest.mark.parametrize(("limit", "jobs"), [("10m", 7), ("1h", 9)])
def test_the_old_sidecars_at_risk_are_those_that_alert(tmp_path, limit, jobs):
    objects = render(f"--set=prometheusRule.enabled=true,prometheusRule.imminentLimit={limit}")
    cases = [(0, left, age) for left in (300, 600, 1200, 2 * HOUR) for age in (100, 300, HOUR)]
    cases += [(1, left, 100) for left in (300, 600, 1200, 2 * HOUR, None)]
    inputs = [
        one
        for n, (leaking, left, age) in enumerate(cases)
        for one in growth(leaking=leaking, left=left, onset=lambda minute, age=age: 60 * minute - age, workload=n)
    ]
    panel = provisioned(objects, "fleet")["Leaking jobs, soonest to die first"]
    rows = dashboards.fill(panel["targets"][0]["expr"], VARIABLES)
    alerting = 'group by (workload) (ALERTS{alertname=~"Memslope(Leak|LimitImminent)"})'
    counts = f"count({rows})", f"count({alerting})", f"count({alerting} and on (workload) ({rows}))"
    rules = named(objects, "PrometheusRule", "memslope")["spec"]
    check(tmp_path, rules, inputs, [expect(count, 10, ({}, jobs)) for count in counts])


@pytest.mark.parametrize(("limit", "of_old"), [("4h", 2), ("40m", 1)])
def test_the_risk_is_the_agents_and_only_old_sidecars_get_the_charts_threshold(answers, limit, of_old):
    fleet = provisioned(render(f"--set=prometheusRule.nearLimit={limit}"), "fleet")
    inputs = judged(2, 1, workload="doomed") + judged(1, 0, left=60, workload="doomed", pod="doomed-1")
    inputs += judged(1, 0, left=60, workload="doubtful") + judged(0, 0, leaking=0, left=60, workload="loading")
    inputs += growth(workload="old") + descriptors(2, 1, left=300)

    def asked(title, position=0):
        return dashboards.fill(fleet[title]["targets"][position]["expr"], VARIABLES)

    def column(position, **values):
        cells = f"sum by (workload) ({asked('Leaking jobs, soonest to die first', position)})"
        return expect(cells, 30, *(({"workload": name}, value) for name, value in values.items()))

    answers(
        inputs,
        column(0, doomed=2, doubtful=1, old=of_old, ft=2),
        column(1, doomed=3 * HOUR, doubtful=60, old=3 * HOUR, ft=300),
        expect(asked("Critical jobs"), 30, ({}, 1 + of_old)),
        expect(asked("Jobs at risk"), 30, ({}, 4)),
    )


def test_a_jobs_risk_progress_and_descriptors(answers):
    inputs = descriptors(2, 1, left=300) + judged(1, 0, left=60)
    inputs += series("memslope_container_bytes_per_step", MIB, **of_pod(container="trainer", resource="host"))
    for name, value in {"progress_step": 41, "progress_total_steps": 50, "job_end_timestamp_seconds": HOUR}.items():
        inputs += series(f"memslope_{name}", value, **of_pod())
    shown = {("Risk", 0): 2, ("Time left", 0): 300, ("Progress", 0): 41, ("Progress", 1): 50}
    shown |= {("Growth per step", 0): MIB, ("Job ends", 0): 1000 * HOUR}
    shown |= {("Open file descriptors", 1): 900, ("Open file descriptors", 2): 1024}
    answers(inputs, *(expect(f"sum({query('job', *panel)})", 5, ({}, value)) for panel, value in shown.items()))


def test_blind_spots(answers):
    down = series("up", lambda minute: int(minute < 10), job="memslope-sidecar", namespace="ml", pod="gone-0")
    down += series("memslope_source_up", 1, end=10, source="procfs", **of_pod("gone-0", "gone"))
    never = series("up", 0, job="memslope-sidecar", namespace="ml", pod="unknown-0")
    missed = series("memslope_injector_missed_pods", 8, pod_namespace="ml", workload="ft")
    hung = issue("hang", "failing") + issue("hang", "failing", pod="ft-1")
    answers(
        agent() + agent("fine-0", "fine") + down + never + hung + missed,
        expect(query("job", "Blind spots"), 20, ({}, 2)),
        expect(
            query("fleet", "Where memslope is blind"),
            20,
            ({"namespace": "ml", "workload": "gone", "problem": "agent is down"}, 1),
            ({"namespace": "ml", "problem": "agent is down"}, 1),
            ({"namespace": "ml", "workload": "ft", "problem": "nvml: hang"}, 2),
            ({"namespace": "ml", "workload": "ft", "problem": "no sidecar"}, 8),
        ),
    )


def test_the_dashboards_and_the_agent_agree_on_every_blind_spot(answers):
    issues = [SourceIssue("nvml", reason, severity, "") for reason in Reason for severity in Severity]
    inputs = [one for each in issues for one in issue(each.reason, each.severity, workload=each.severity)]
    rows = [
        ({"namespace": "ml", "workload": each.severity, "problem": f"nvml: {each.reason}"}, 1)
        for each in issues
        if each.is_blind_spot
    ]
    answers(inputs, expect(query("fleet", "Where memslope is blind"), 1, *rows))


def test_a_node_agent_that_is_idle_or_reads_a_sidecars_gpus_is_no_blind_spot(answers):
    inputs = issue("starting", "absent", job="memslope-node", pod="idle", workload="", workload_kind="")
    inputs += issue("left-to-node", "absent")
    inputs += series("memslope_source_up", 1, source="nvml", **of_pod(job="memslope-node"))
    inputs += issue("starting", "absent", job="memslope-node", pod="slow-0", workload="slow")
    waiting = {"namespace": "ml", "workload": "slow", "problem": "nvml: starting"}
    answers(inputs, expect(query("fleet", "Where memslope is blind"), 1, (waiting, 1)))


@pytest.mark.parametrize("fixed", [False, True])
def test_the_forecast_runs_on_to_the_limit_while_it_holds(answers, fixed):
    """The last sample is at minute 19, with 10 minutes left."""
    labels = of_pod(container="trainer", resource="host")
    inputs = series("memslope_container_limit_bytes", GIB, end=20, **labels)
    inputs += series("memslope_last_sample_timestamp_seconds", lambda minute: 60 * minute, end=20, **of_pod())
    inputs += growth(slope=MIB, left=lambda minute: 60 * (29 - minute), end=19 if fixed else 20)
    if fixed:
        inputs = [one for one in inputs if "verdict" not in one["series"]] + series(
            "memslope_container_verdict", lambda minute: 3 if minute < 19 else 1, end=20, **labels
        )
    line, where = query("job", "Host memory", 2), {"pod": "ft-0", "container": "trainer"}
    future = {} if fixed else {25: GIB - 240 * MIB, 29: GIB}
    answers(inputs, expect(query("job", "Host memory", 1), 29, ({"container": "trainer"}, GIB)))
    answers(inputs, *(expect(line, m, *([(where, future[m])] if m in future else [])) for m in (25, 29, 30)))


def test_a_late_pod_of_the_job_is_no_restart(answers):
    def started(pod, value, **span):
        return series("memslope_container_start_time_seconds", value, **span, **of_pod(pod, container="trainer"))

    inputs = started("a", lambda minute: 1 if minute < 30 else 1790) + started("b", 200, start=4)
    inputs += started("c", 2990, start=50)
    restarts = dashboards.fill(dashboards.load("job")["annotations"]["list"][0]["expr"], VARIABLES)
    first, second = (({"pod": pod, "container": "trainer"}, 1000 * at) for pod, at in (("a", 1790), ("c", 2990)))
    answers(inputs, expect(restarts, 5), expect(restarts, 31, first), expect(restarts, 51, first, second))
