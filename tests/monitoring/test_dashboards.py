"""The dashboards' queries on made-up series. tests/e2e runs every query on real data, and `make preview` draws them."""

import json
import re

import pytest

from grafana import blind_spots, generate
from grafana.job.finding import NOTHING_LEFT
from grafana.panels import DIED, NEVER, NONE_SEEN, UNKNOWN
from memslope.agent.metrics import HELP
from memslope.model.events import DeathKind
from memslope.model.issues import Reason, Severity, SourceIssue
from tests.support import dashboards, needs
from tests.support.chart import named, render
from tests.support.live import ROOT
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
    judgement,
    of_pod,
    series,
    suspect,
)

VARIABLES = {"namespace": "ml", "workload": "ft", "pod": ".*", "resource": "host", "process_resource": "host"}
RISK_TABLE, BLIND_TABLE = "Jobs at risk, the most urgent first", "Where memslope is blind"
FOUND, MEMORY_GRAPH = "What memslope found", "$resource memory and its limit"
STEPS_LEFT = "Steps left to limit"
RULES_RUN = series(blind_spots.RULES_ARE_EVALUATED, 1)


def query(board, title, position=0, **variables):
    """`board` is a dashboard, or the name of a committed one."""
    board = dashboards.load(board) if isinstance(board, str) else board
    expression = dashboards.panels_of(board)[title]["targets"][position]["expr"]
    return dashboards.fill(expression, VARIABLES | dashboards.constants(board) | variables)


def figures(critical, jobs, gpus):
    return [({"figure": name}, n) for name, n in {"critical jobs": critical, "jobs": jobs, "GPUs": gpus}.items()]


def memory(value=GIB, **labels):
    return series("memslope_container_memory_bytes", value, **of_pod(container="trainer", resource="host") | labels)


def sampled(**labels):
    return series("memslope_last_sample_timestamp_seconds", lambda minute: 60 * minute, **of_pod() | labels)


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
    asked = set(re.findall(r"(?<!:)memslope_(\w+)", json.dumps(dashboards.load(board))))
    assert asked <= {*HELP, "injector_missed_pods", "injector_sidecar_pods"}
    recorded = set(re.findall(r"record: (\S+)", (ROOT / "examples/prometheus/rules.yml").read_text()))
    assert set(re.findall(r"\w+:memslope_\w+:\w+", json.dumps(dashboards.load(board)))) <= recorded
    assert any(name.startswith(("process", "group")) for name in asked) == (board == "job")


def test_only_a_limit_is_red_and_a_forecast_has_the_colour_of_what_grows():
    graphs = {title: panel for title, panel in dashboards.panels("job").items() if panel["type"] == "timeseries"}
    colours = {}
    for title, panel in graphs.items():
        for target, override in zip(panel["targets"], panel["fieldConfig"]["overrides"], strict=True):
            [colour] = [each["value"]["fixedColor"] for each in override["properties"] if each["id"] == "color"]
            assert (colour == "red") == target["legendFormat"].startswith("limit")
            colours[title, target["refId"]] = colour
    assert colours[MEMORY_GRAPH, "A"] != colours[MEMORY_GRAPH, "B"] == colours[MEMORY_GRAPH, "C"]


def test_all_is_well_only_with_agents_and_rules(tmp_path):
    """The pod is watched from minute 10. The chart's rules are evaluated in one run, and not in the other."""
    rules = named(render("--set=prometheusRule.enabled=true"), "PrometheusRule", "memslope")["spec"]
    titles = "At risk", "Deaths", "Blind spots", BLIND_TABLE
    at_risk, deaths, count, table = (query("fleet", title) for title in titles)
    unwatched = [expect(figure, 5) for figure in (at_risk, deaths)]
    unwatched += expect(count, 5, ({}, 1)), expect(table, 5, ({"problem": blind_spots.NO_PODS}, 0))
    well = [expect(figure, 15, ({}, 0)) for figure in (deaths, count)]
    well.append(expect(at_risk, 15, *figures(critical=0, jobs=0, gpus=0)))
    well.append(expect(table, 15, ({"problem": blind_spots.ALL_CLEAR}, 0)))
    well.append(expect(query("fleet", "Leaking jobs over time"), 15, ({}, 0)))
    check(tmp_path, rules, memory(start=10), unwatched + well)
    no_rules = expect(count, 15, ({}, 1)), expect(table, 15, ({"problem": blind_spots.NO_RULES}, 0))
    check(tmp_path, {"groups": []}, memory(start=10), no_rules)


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
    rows = f"{query(dashboards.provisioned(objects, 'fleet'), RISK_TABLE)} > 0"
    alerting = 'group by (workload) (ALERTS{alertname=~"Memslope(Leak|LimitImminent)"})'
    counts = f"count({rows})", f"count({alerting})", f"count({alerting} and on (workload) ({rows}))"
    rules = named(objects, "PrometheusRule", "memslope")["spec"]
    check(tmp_path, rules, inputs, [expect(count, 10, ({}, jobs)) for count in counts])


@pytest.mark.parametrize(("limit", "of_old"), [("4h", 2), ("40m", 1)])
def test_the_risk_is_the_agents_and_only_old_sidecars_get_the_charts_threshold(answers, limit, of_old):
    fleet = dashboards.provisioned(
        render(f"--set=prometheusRule.nearLimit={limit},ownerLabels={{team,a/user}}"), "fleet"
    )
    owner = {"node": "gpu-1", "team": "nlp", "a_user": "ada"}
    inputs = judged(2, 1, workload="doomed", **owner) + judged(1, 0, left=60, workload="doomed", pod="doomed-1")
    inputs += judged(1, 0, left=60, workload="doubtful") + judged(0, 0, leaking=0, left=60, workload="loading")
    inputs += growth(workload="old") + descriptors(2, 1, left=300) + judged(1, None, left=None, workload="unlimited")
    for workload, gpu in ("doomed", 0), ("doomed", 1), ("loading", 0), ("healthy", 0):
        inputs += memory(workload=workload, resource="gpu", gpu=gpu)

    def column(position, **values):
        cells = f"sum by (workload) ({query(fleet, RISK_TABLE, position)})"
        return expect(cells, 30, *(({"workload": name}, value) for name, value in values.items()))

    owners = f"group by (node, team, a_user) ({query(fleet, RISK_TABLE, 1)}) unless on (team) vector(1)"
    answers(
        inputs,
        column(0, doomed=2, doubtful=1, old=of_old, ft=2, unlimited=1, loading=0),
        column(1, doomed=3 * HOUR, doubtful=60, old=3 * HOUR, ft=300, unlimited=NEVER, loading=60),
        expect(f"round(10 * max({query(fleet, RISK_TABLE, 2)}))", 30, ({}, 12)),
        column(4, doomed=2, doubtful=0, old=0, ft=0, unlimited=0, loading=1),
        expect(owners, 30, (owner, 1)),
        expect(query(fleet, "At risk"), 30, *figures(critical=1 + of_old, jobs=5, gpus=2)),
    )


def test_a_death_has_one_row_with_its_owner(answers):
    fleet = dashboards.provisioned(render("--set=ownerLabels={team}"), "fleet")
    death, labels = "memslope_container_death_timestamp_seconds", of_pod(kind="oom-kill", team="nlp")
    inputs = series(death, 300, start=6, **labels, node="gpu-1")
    inputs += series(death, 302, start=6, **labels | {"job": "memslope-controller"})
    rows = f"sum by (workload, node, team) ({query(fleet, 'Deaths by memory')})"
    answers(inputs, expect(rows, 10, ({"workload": "ft", "node": "gpu-1", "team": "nlp"}, 302_000)))


def test_deaths_are_told_in_words_and_their_job_can_be_chosen(answers):
    death, inputs = "memslope_container_death_timestamp_seconds", []
    for rank, kind in enumerate(DeathKind):
        inputs += series(death, 300, **of_pod(kind=kind, certain=str(rank > 0).lower(), process="a.py", rank=rank))
    words = "probably OOM kill", "GPU out of memory", "full /dev/shm", "too many open files"
    rows = (({"died_of": text, "process_name": f"a.py rank {rank}"}, 1) for rank, text in enumerate(words))
    [jobs] = (each for each in dashboards.load("job")["templating"]["list"] if each["name"] == "workload")
    answers(
        inputs,
        expect(f"group by (died_of, process_name) ({query('fleet', 'Deaths by memory')})", 10, *rows),
        expect(f"count({dashboards.fill(dashboards.listed_by(jobs)[0], VARIABLES)})", 10, ({}, len(words))),
    )


def test_graphs_are_repeated_over_the_jobs_memories_by_name(answers):
    [variable] = (each for each in dashboards.load("job")["templating"]["list"] if each["name"] == "resource")
    titles = {"host": "Host", "gpu": "GPU", "shm": "/dev/shm"}
    listed = [{"resource": name, "title": title} for name, title in titles.items()]
    ended = [one for name in titles for one in memory(resource=name, end=5)]
    expression = dashboards.fill(dashboards.result_query(variable), VARIABLES)
    answers(ended, expect(expression, 60, *((labels, 1) for labels in listed)))
    assert dashboards.result_options(variable, [{"metric": labels} for labels in listed]) == titles


def test_a_jobs_risk_progress_and_descriptors(answers):
    inputs = descriptors(2, 1, left=300) + growth(left=60, slope=2 * MIB) + judgement(1, 0)
    inputs += series("memslope_container_bytes_per_step", MIB, **of_pod(container="trainer", resource="host"))
    for name, value in {"progress_step": 41, "progress_total_steps": 50, "job_end_timestamp_seconds": HOUR}.items():
        inputs += series(f"memslope_{name}", value, **of_pod())
    shown = {("Risk", 0): 2, ("Time left", 0): 300, (STEPS_LEFT, 0): 600}
    shown |= {("Growth", 0): 2 * MIB * HOUR / GIB, ("Growth", 1): MIB}
    shown |= {("Progress", 0): 41, ("Progress", 1): 50, ("Progress", 2): 1000 * HOUR}
    shown |= {("Open file descriptors", 1): 900, ("Open file descriptors", 2): 1024}
    answers(inputs, *(expect(f"sum({query('job', *panel)})", 5, ({}, value)) for panel, value in shown.items()))


def test_rates_are_in_gib_an_hour_and_leave_out_the_start_up(answers):
    inputs = growth(slope=2 * GIB / HOUR) + sampled()
    inputs += series("memslope_container_start_time_seconds", 0, **of_pod(container="trainer"))
    rates = f"round(sum({query('job', '$resource growth rate', 1)}))"
    answers(inputs, expect(rates, 5), expect(rates, 15, ({}, 2)))


def test_a_job_from_its_start_to_its_death(answers):
    """It has a verdict from minute 5, and leaks in two pods from 10. A worker dies at 20, and the job at 30."""
    labels = of_pod(container="trainer", resource="host")
    inputs = agent() + series("memslope_container_leaking", 0, 5, **labels | {"resource": "shm"})
    found = {"cause": "retained-tensors", "holder": "log.rows", "code_location": "a.py:7", "next_step": "Clear it."}
    for pod, left in ("ft-0", HOUR), ("ft-1", 2 * HOUR):
        span = {"pod": pod, "start": 10, "end": 30}
        inputs += sampled(pod=pod, end=30)
        inputs += judged(1, 0, left=left, **span) + suspect(process="train.py", rank=3, **span)
        inputs += series("memslope_container_diagnosis_info", 1, **labels | span, **found, evidence="a.py:7 keeps")
    for minute, pid in (20, 8), (30, 7):
        told = of_pod(kind="oom-kill", pid=pid, pattern="leak", explanation="It grew.")
        inputs += series("memslope_container_death_timestamp_seconds", 60 * minute, start=minute, **told)
    diagnosis = found | {"resource": "host", "pod": "ft-0", "process_name": "train.py rank 3"}
    death = {"cause": "died: OOM kill (leak)", "evidence": "It grew.", "pod": "ft-0"}
    risks = {2: UNKNOWN, 7: 0, 15: 1, 25: 1, 80: DIED}
    answers(
        inputs,
        *(expect(f"sum({query('job', 'Risk')})", minute, ({}, risk)) for minute, risk in risks.items()),
        expect(query("job", "Time left"), 7, ({}, NEVER)),
        *(expect(query("job", title), 31, ({}, NOTHING_LEFT)) for title in ("Time left", STEPS_LEFT)),
        expect(query("job", FOUND), 80, (diagnosis, 29 * 60_000), (death, 30 * 60_000)),
    )


def test_blind_spots(answers):
    down = series("up", lambda minute: int(minute < 10), job="memslope-sidecar", namespace="ml", pod="gone-0")
    down += series("memslope_source_up", 1, end=10, source="procfs", **of_pod("gone-0", "gone"))
    never = series("up", 0, job="memslope-sidecar", namespace="ml", pod="unknown-0")
    missed = series("memslope_injector_missed_pods", 8, pod_namespace="ml", workload="ft")
    hung = issue("hang", "failing") + issue("hang", "failing", pod="ft-1")
    level = growth(leaking=0, left=None, onset=None) + growth(leaking=0, left=None, onset=None, workload="fine")
    risks = {"ft": NONE_SEEN, "fine": 0, "gone": UNKNOWN}
    answers(
        RULES_RUN + level + memory() + agent() + agent("fine-0", "fine") + down + never + hung + missed,
        expect(query("job", "Blind spots"), 20, ({}, 2)),
        *(expect(query("job", "Risk", workload=name), 20, ({}, risk)) for name, risk in risks.items()),
        expect(
            query("fleet", BLIND_TABLE),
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
    answers(RULES_RUN + memory() + inputs, expect(query("fleet", BLIND_TABLE), 1, *rows))


def test_a_node_agent_that_is_idle_or_reads_a_sidecars_gpus_is_no_blind_spot(answers):
    inputs = issue("starting", "absent", job="memslope-node", pod="idle", workload="", workload_kind="")
    inputs += issue("left-to-node", "absent")
    inputs += series("memslope_source_up", 1, source="nvml", **of_pod(job="memslope-node"))
    inputs += issue("starting", "absent", job="memslope-node", pod="slow-0", workload="slow")
    waiting = {"namespace": "ml", "workload": "slow", "problem": "nvml: starting"}
    answers(RULES_RUN + memory() + inputs, expect(query("fleet", BLIND_TABLE), 1, (waiting, 1)))


def test_the_forecast_runs_from_the_last_sample_to_the_limit_while_it_holds(answers):
    """The last sample is at minute 19, with 10 minutes left. One pod's growth has ended, and one has a new agent."""
    inputs = []
    for pod, agent_name, end, verdict in ("a", "old", 10, 3), ("a", "new", 20, 3), ("fixed", "new", 20, 1):
        place = {"pod": pod, "instance": agent_name, "end": end}
        labels = of_pod(container="trainer", resource="host") | place
        values = {"limit_bytes": GIB, "verdict": verdict, "slope_bytes_per_second": MIB if agent_name == "new" else 1}
        values["time_to_limit_seconds"] = lambda minute: 60 * (29 - minute)
        inputs += [
            one for name, value in values.items() for one in series(f"memslope_container_{name}", value, **labels)
        ]
        inputs += sampled(**place) + memory(MIB, **place)
    steady, growing, line, limit = (f"sum by (pod) ({query('job', MEMORY_GRAPH, position)})" for position in range(4))
    answers(
        inputs,
        expect(steady, 19, ({"pod": "fixed"}, MIB)),
        expect(growing, 19, ({"pod": "a"}, MIB)),
        expect(limit, 29, ({}, GIB)),
        expect(line, 25, ({"pod": "a"}, GIB - 240 * MIB)),
        expect(line, 29, ({"pod": "a"}, GIB)),
        expect(line, 30),
    )


def test_a_late_pod_of_the_job_is_no_restart(answers):
    def started(pod, value, **span):
        return series("memslope_container_start_time_seconds", value, **span, **of_pod(pod, container="trainer"))

    inputs = started("a", lambda minute: 1 if minute < 30 else 1790) + started("b", 200, start=4)
    inputs += started("c", 2990, start=50)
    restarts = dashboards.fill(dashboards.load("job")["annotations"]["list"][0]["expr"], VARIABLES)
    first, second = (({"pod": pod, "container": "trainer"}, 1000 * at) for pod, at in (("a", 1790), ("c", 2990)))
    answers(inputs, expect(restarts, 5), expect(restarts, 31, first), expect(restarts, 51, first, second))
