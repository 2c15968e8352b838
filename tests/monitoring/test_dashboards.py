"""What can be checked without a cluster. tests/e2e runs every query on real data."""

import json
import re

import pytest

from grafana import generate
from memslope.agent.metrics import HELP
from memslope.model.issues import Reason, Severity, SourceIssue
from tests.support import dashboards, needs
from tests.support.chart import named, render
from tests.support.promtool import GIB, HOUR, MIB, agent, check, expect, growth, issue, of_pod, series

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
def test_the_jobs_at_risk_are_those_that_alert(tmp_path, limit, jobs):
    objects = render(f"--set=prometheusRule.enabled=true,prometheusRule.imminentLimit={limit}")
    cases = [(0, left, age) for left in (300, 600, 1200, 2 * HOUR) for age in (100, 300, HOUR)]
    cases += [(1, left, 100) for left in (300, 600, 1200, 2 * HOUR, None)]
    inputs = [
        one
        for n, (leaking, left, age) in enumerate(cases)
        for one in growth(leaking=leaking, left=left, onset=lambda minute, age=age: 60 * minute - age, workload=n)
    ]
    panel = provisioned(objects, "fleet")["Leaking jobs, soonest to die first"]
    assert f"within {limit} of" in panel["description"]
    rows = dashboards.fill(panel["targets"][0]["expr"], VARIABLES)
    alerting = 'group by (workload) (ALERTS{alertname=~"Memslope(Leak|LimitImminent)"})'
    counts = f"count({rows})", f"count({alerting})", f"count({alerting} and on (workload) ({rows}))"
    rules = named(objects, "PrometheusRule", "memslope")["spec"]
    check(tmp_path, rules, inputs, [expect(count, 10, ({}, jobs)) for count in counts])


@pytest.mark.parametrize(("limit", "steps"), [("40m", [2400, 86400]), ("40h", [144000, 144000])])
def test_time_left_is_red_while_the_limit_is_near(limit, steps):
    objects = render(f"--set=prometheusRule.nearLimit={limit}")
    for board, title in ("fleet", "Leaking jobs, soonest to die first"), ("job", "Time left"):
        colours = json.dumps(provisioned(objects, board)[title]["fieldConfig"])
        assert list(map(int, re.findall(r'"color": "\w+", "value": (\d+)', colours))) == steps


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
