"""The rules as the chart renders them, for firing and for silence."""

import functools
import json
import re

import pytest

from tests.support.chart import named, render
from tests.support.live import ROOT
from tests.support.promtool import GIB, HOUR, MIB, agent, check, expect, growth, of_pod, series

INJECTOR = series("memslope_injector_ready", 1, job="memslope-injector", namespace="memslope", pod="injector")
TRAINER = {"namespace": "ml", "pod": "ft-0", "container": "trainer"}
JOB = {"namespace": "ml", "workload": "ft", "workload_kind": "Job"}
FIRING = 'ALERTS{alertstate="firing"}'
NODE = ("--set=node.enabled=true",)


@functools.cache
def rules(*options):
    return named(render("--set=prometheusRule.enabled=true", *options), "PrometheusRule", "memslope")["spec"]


@pytest.fixture
def fires(tmp_path):
    """fires(series, {minute: names}) checks that just these alerts fire then, once each. [] is for never."""

    def run(inputs, expected, options=(), injector=INJECTOR):
        checks = [
            expect(f"count by (alertname) ({FIRING})", minute, *(({"alertname": f"Memslope{n}"}, 1) for n in names))
            for minute, names in (expected or {}).items()
        ]
        check(tmp_path, rules(*options), inputs + injector, checks or [expect(f"count_over_time({FIRING}[2h])", 89)])

    return run


@pytest.fixture
def says(tmp_path):
    def run(inputs, name, summary, description, minute=30, labels=JOB, severity="critical"):
        links = {"runbook_url": f"docs/runbook.md#memslope{name.lower()}", "dashboard_url": "/d/memslope-fleet"}
        if name.startswith(("Leak", "Limit", "OOM")):
            links["dashboard_url"] = "/d/memslope-job?var-namespace=ml&var-workload=ft"
        alert = {"exp_labels": labels | {"severity": severity}}
        alert["exp_annotations"] = links | {"summary": summary, "description": description}
        wanted = {"eval_time": f"{minute}m", "alertname": f"Memslope{name}", "exp_alerts": [alert]}
        check(tmp_path, rules(), inputs, alerts=[wanted])

    return run


@pytest.mark.parametrize("memory", [{}, {"resource": "shm"}, {"resource": "gpu", "gpu": "0"}])
@pytest.mark.parametrize(
    ("leaking", "left", "names"),
    [
        (1, None, ["Leak"]),
        (1, 30 * HOUR, ["Leak"]),
        (1, 3 * HOUR, ["Leak", "LeakNearLimit"]),
        (1, 300, ["Leak", "LeakNearLimit", "LimitImminent"]),
        (0, 300, ["LimitImminent"]),
        (0, 3 * HOUR, []),
    ],
)
def test_growth(fires, memory, leaking, left, names):
    fires(agent() + growth(leaking=leaking, left=left, **memory), {30: names})


def test_flat_at_its_limit_is_silent(fires):
    labels = of_pod(container="trainer", resource="host")
    sizes = series("memslope_container_memory_bytes", 99 * GIB, **labels)
    sizes += series("memslope_container_limit_bytes", 100 * GIB, **labels)
    fires(agent() + sizes + growth(leaking=0, slope=10, left=None, onset=None), [])


def test_loading_a_model_is_silent(fires):
    """It fills 55% of its limit in five minutes."""
    fires(growth(leaking=0, left=lambda minute: 545 - 60 * minute, onset=0, end=6), [])


def test_start_up_wakes_nobody_until_it_is_a_leak(fires):
    started = series("memslope_container_start_time_seconds", 0, **of_pod(container="trainer", resource="host"))
    fires(started + growth(leaking=0, left=60, onset=0), {5: ["StartsNearLimit"], 15: ["LimitImminent"]})
    fires(started + growth(left=60, onset=0), {5: ["Leak", "LeakNearLimit", "LimitImminent"]})


@pytest.mark.parametrize("options", [(), ("--set=prometheusRule.alertLabels.cluster=west",)])
def test_an_imminent_limit_that_hovers(fires, options):
    hovering = growth(leaking=0, onset=-HOUR, left=lambda minute: 570 if minute % 8 < 4 else 630)
    fires(hovering, dict.fromkeys(range(2, 20), ("LimitImminent",)), options)


def test_losing_the_agent_resolves_nothing(fires):
    lost = series("up", lambda minute: int(minute < 20), job="memslope-sidecar", namespace="ml", pod="ft-0")
    fires(lost + growth(end=20), {40: ["Leak", "LeakNearLimit", "AgentDown"]})


def test_a_neighbours_gpu_leak_is_silent(fires):
    fires(agent() + growth("device", resource="gpu", gpu="0", left=60), [])


def test_it_resolves(fires):
    mended = growth(leaking=lambda minute: int(minute < 20), left=lambda minute: HOUR if minute < 20 else None)
    fires(mended, {19: ["Leak", "LeakNearLimit"], 23: []})


def test_thresholds_are_values(fires):
    options = ("--set=prometheusRule.nearLimit=2d,prometheusRule.for=20m,prometheusRule.disabled={MemslopeLeak}",)
    fires(growth(left=30 * HOUR), {19: [], 21: ["LeakNearLimit"]}, options)


def test_one_alert_lasts_while_the_worst_changes_and_scrapes_fail(tmp_path):
    def left(pod, minute):
        hovering = 4 * HOUR + (900 if minute > 10 and minute % 9 < 6 else -900)
        return None if minute == 33 else hovering - 60 * (minute % 2 == pod)

    inputs = []
    for pod in 0, 1:
        figures = {
            "pod": f"ft-{pod}",
            "left": functools.partial(left, pod),
            "leaking": lambda m: None if m == 33 else 1,
        }
        inputs += growth(**figures) + growth("process", **figures, pid=7, process="train.py", role="rank", rank=pod)
    unbroken = 'count_over_time(ALERTS{alertname="MemslopeLeakNearLimit", alertstate="firing"}[80m30s])'
    check(tmp_path, rules(), inputs, [expect(f"sum by (pod) ({unbroken})", 85, ({}, 81))])


def test_64_ranks_are_one_alert_that_names_the_worst(says):
    inputs = []
    for pod in range(8):
        inputs += growth(pod=f"ft-{pod}", slope=9 * GIB / HOUR, left=(3 if pod == 0 else 3.5) * HOUR)
        for rank in range(8 * pod, 8 * pod + 8):
            who = {"pod": f"ft-{pod}", "pid": 100 + rank, "process": "train.py", "rank": rank}
            inputs += growth("group", slope=(1.2 if rank == 3 else 1) * GIB / HOUR, group="workers", **who)
            # One that is faster for a moment is not what leaks.
            inputs += growth("process", leaking=0, slope=5 * GIB / HOUR, role="rank", **who)
    says(
        inputs,
        "LeakNearLimit",
        "ml/ft rank 3 workers: host memory +1.2 GiB/h since 00:05 UTC, limit in 3 h",
        "At this rate the job dies within hours. See that it has a recent checkpoint. "
        "The worst is the workers of train.py (pid 103) in container trainer of pod ft-0. 8 pods leak.",
    )


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"cause": "retained-objects", "evidence": "rows"}, "Cause: retained-objects: rows."),
        ({"likely": "native-heap, shared-memory"}, "Likely causes: native-heap, shared-memory."),
    ],
)
def test_the_text_says_why_the_worst_leaks(says, labels, words):
    def told(pod, **labels):
        return series(
            "memslope_container_diagnosis_info", 1, **of_pod(pod, container="trainer", resource="host", **labels)
        )

    inputs = (
        growth()
        + growth(pod="ft-1", left=9 * HOUR)
        + told("ft-1", cause="other")
        + told("ft-0", next_step="Look.", **labels)
    )
    summary = "ml/ft pod ft-0: host memory +1.2 GiB/h since 00:05 UTC, limit in 3 h"
    advice = "At this rate the job dies within hours. See that it has a recent checkpoint."
    says(
        inputs,
        "LeakNearLimit",
        summary,
        f"{advice} The worst is in container trainer of pod ft-0. 2 pods leak. {words} Next: Look.",
    )


@pytest.mark.parametrize(
    ("figures", "summary"),
    [
        (
            {"resource": "shm", "slope": 300 * MIB / HOUR, "left": 9e5},
            "/dev/shm +300 MiB/h since 00:05 UTC, limit in 10 days",
        ),
        (
            {"resource": "gpu", "gpu": "2", "slope": 2.5 * MIB, "left": 4000},
            "GPU 2 memory +2.5 MiB/s since 00:05 UTC, limit in 67 min",
        ),
        ({"left": None, "onset": -90000}, "host memory +1.2 GiB/h since 1969-12-30 23:00 UTC"),
    ],
)
def test_text_without_a_process(says, figures, summary):
    description = "Memory has grown for longer than the sustain, and is not levelling off. "
    description += "The worst is in container trainer of pod ft-0."
    trickle = growth("process", **figures | {"slope": MIB / HOUR}, pid=9, process="tensorboard", role="other")
    says(growth(**figures) + trickle, "Leak", f"ml/ft pod ft-0: {summary}", description, severity="warning")


def test_text_of_fast_growth_keeps_a_jobs_words_as_words(says):
    figures = {"leaking": 0, "left": 45, "slope": 600 * MIB}
    inputs = growth(**figures) + growth("process", **figures, pid=7, process='{{ a"b }}', role="main")
    says(
        inputs,
        "LimitImminent",
        'ml/ft {{ a"b }}: host memory +600.0 MiB/s since 00:05 UTC, limit in 45 s',
        "At this rate the job dies within minutes. Have it write a checkpoint, or raise its limit. "
        'The worst is {{ a"b }} (pid 7) in container trainer of pod ft-0.',
    )


def test_jobs_and_clusters_are_told_apart(tmp_path):
    twice = growth(job="another-scrape") + growth()
    inputs = twice + growth(workload="other", pod="other-0") + growth(cluster="west")
    check(tmp_path, rules(), inputs, [expect('count(ALERTS{alertname="MemslopeLeak"})', 10, ({}, 3))])


KILLS = {
    "counted": series(
        "memslope_container_oom_kills_total", lambda minute: int(minute >= 20), **of_pod(container="trainer")
    ),
    "ended": series("kube_pod_container_status_terminated_reason", 1, start=20, reason="OOMKilled", **TRAINER),
    "restarted": series("kube_pod_container_status_last_terminated_reason", 1, start=20, reason="OOMKilled", **TRAINER)
    + series("kube_pod_container_status_restarts_total", lambda minute: int(minute >= 20), **TRAINER),
}


@pytest.mark.parametrize("kill", KILLS)
def test_oom_kills(fires, kill):
    fires(KILLS[kill] + growth(left=10 * HOUR, end=20), {19: ["Leak"], 25: ["OOMKilled"], 45: []})
    fires(KILLS[kill] + growth(leaking=0, left=20, start=19, end=20), {25: ["OOMKilled"]})
    fires(KILLS[kill] + agent() + growth(resource="gpu", leaking=0, left=20, start=19, end=20), [])
    fires(KILLS[kill] + growth(left=10 * HOUR, start=50), {40: [], 60: ["Leak"]} if kill != "ended" else {40: []})


def test_text_of_an_oom_kill(says):
    says(
        KILLS["ended"] + growth(end=20) + growth("process", end=20, pid=7, process="train.py", role="rank", rank=3),
        "OOMKilled",
        "ml/ft: OOM-killed after growing, in container trainer of pod ft-0",
        "Last finding: rank 3: host memory +1.2 GiB/h since 00:05 UTC. "
        "The agent's log, or the sidecar's termination message in `kubectl describe pod`, has what grew.",
    )


def test_an_oom_kill_is_not_explained_by_another_pods_leak(says):
    killed = KILLS["ended"] + growth(leaking=0, left=900, end=20)
    summary = "ml/ft: OOM-killed after growing, in container trainer of pod ft-0"
    advice = "The agent's log, or the sidecar's termination message in `kubectl describe pod`, has what grew."
    says(killed + growth(pod="ft-5", resource="gpu"), "OOMKilled", summary, advice)


def test_one_ignored_pod_silences_its_job(fires):
    failing = series("memslope_source_gap", 1, source="nvml", reason="hang", severity="failing", **of_pod())
    down = series("up", 0, job="memslope-sidecar", namespace="ml", pod="ft-2", action="ignore")
    fires(agent("ft-1", action="ignore") + growth(left=60) + KILLS["ended"] + failing + down, [])


def target(pod, value=0, job="memslope-sidecar", **span):
    return series("up", value, job=job, namespace="ml", pod=pod, **span)


def test_agents_that_are_down(fires, says):
    inputs = target("a", lambda minute: int(minute < 10)) + target("b", start=10)
    fires(inputs, {13: [], 16: ["AgentDown"]})
    fires(target("crashing", lambda minute: int(minute % 8 == 0)), dict.fromkeys(range(6, 25), ("AgentDown",)))
    summary = "ml: 1 node agent cannot be scraped, so leaks there go unseen"
    description = "One is in pod a. Check its log, and any NetworkPolicy between it and Prometheus."
    labels = {"namespace": "ml", "job": "memslope-node"}
    says(target("a", job="memslope-node"), "AgentDown", summary, description, labels=labels, severity="warning")


def test_pods_that_start_and_finish_are_not_down(fires):
    finished = target("done") + series("kube_pod_status_phase", 1, namespace="ml", pod="done", phase="Succeeded")
    passing = [one for start in range(0, 60, 2) for one in target(f"pod-{start}", start=start, end=start + 3)]
    fires(finished + passing + target("other", job="node-exporter"), [])


def issue(reason, severity, **labels):
    return series("memslope_source_gap", 1, source="nvml", reason=reason, severity=severity, **of_pod(**labels))


FROM_NODE = series("memslope_source_up", 1, source="nvml", **of_pod(job="memslope-node")) + target(
    "n", 1, "memslope-node"
)


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        (agent() + issue("no-driver", "absent") + issue("attribution", "limited"), []),
        (issue("hang", "failing") + issue("no-access", "failing", pod="ft-1"), ["SourceFailing"]),
        (series("memslope_source_up", 0, source="procfs", **of_pod()), ["SourceFailing"]),
        (issue("left-to-node", "absent"), ["SourceFailing"]),
        (issue("left-to-node", "absent") + FROM_NODE, []),
        (issue("no-access", "failing") + FROM_NODE, []),
    ],
)
def test_sources(fires, inputs, names):
    fires(inputs, {4: [], 6: names})


def test_a_failing_source_outlasts_a_missed_scrape(fires):
    labels = of_pod(source="nvml", reason="hang", severity="failing")
    inputs = series("memslope_source_gap", lambda minute: None if minute == 10 else 1, **labels)
    fires(inputs, dict.fromkeys(range(6, 16), ("SourceFailing",)))


def test_sidecars_that_were_never_discovered(fires):
    running = series("memslope_injector_sidecar_pods", 8, namespace="memslope", pod_namespace="ml")
    fires(running, {6: ["SidecarsNotScraped"]})
    fires(running + agent(), [])


def test_gpus_that_are_unwatched_by_choice(fires):
    fires(issue("left-to-node", "absent"), [], ("--set=agent.gpuAccess=none",))


def test_text_of_a_failing_source(says):
    summary = "ml/ft: nvml cannot be read (hang), so leaks can go unseen"
    description = "Pods affected: 1, such as ft-0. The agent's log has the cause and the fix."
    says(issue("hang", "failing"), "SourceFailing", summary, description, severity="warning")


def test_pods_without_their_sidecar(fires, says):
    labels = {"namespace": "memslope", "pod_namespace": "ml", "workload": "ft", "workload_kind": "Job"}
    missed = [one for pod in "ab" for one in series("memslope_injector_missed_pods", 8, pod=pod, **labels)]
    summary = "ml/ft: 8 opted-in pods run without the sidecar, so leaks there go unseen"
    description = (
        "They started before the label was set or while the injector was down, or the injector's log says why not."
    )
    says(missed, "SidecarMissing", summary, description, severity="warning")
    covered = [
        series("memslope_source_up", 1, source="procfs", **of_pod(f"ft-{n}", job="memslope-node"))[0] for n in range(8)
    ]
    fires(missed + covered[:7], {6: ["SidecarMissing"]})
    fires(missed + covered, [])


def test_a_sidecar_that_blocks_its_pod(fires, says):
    def waiting(reason):
        pod = {"namespace": "ml", "pod": "ft-0"}
        pending = series("kube_pod_status_phase", 1, phase="Pending", **pod)
        return pending + series(
            "kube_pod_init_container_status_waiting_reason", 1, container="memslope", reason=reason, **pod
        )

    fires(waiting("PodInitializing"), [])
    summary = "ml: 1 pod cannot start, because the memslope sidecar cannot"
    description = "Pod ft-0 has ImagePullBackOff. Mend that, or take the label off and make the pods again."
    says(waiting("ImagePullBackOff"), "SidecarBlocksPod", summary, description, labels={"namespace": "ml"})


def test_the_injector_and_the_node_agent_are_missed(fires):
    fires([], {6: ["InjectorDown", "NodeAgentAbsent"]}, NODE, injector=[])
    fires(
        [], {20: [], 26: ["InjectorDown"]}, injector=series("memslope_injector_ready", lambda minute: int(minute < 20))
    )
    fires([], [], ("--set=injector.enabled=false",), injector=[])
    fires(series("kube_daemonset_status_desired_number_scheduled", 0, daemonset="memslope-node"), [], NODE)


def test_the_controller(fires):
    enabled = ("--set=controller.enabled=true,controller.prometheusUrl=http://prometheus",)
    leader, standby = series("memslope_controller_leader", 1, pod="a"), series("memslope_controller_leader", 0, pod="b")
    working = leader + standby + series("memslope_controller_up", lambda minute: int(minute != 20), pod="a")
    fires(working + series("memslope_controller_breaker_open", 0), [], enabled)
    fires(leader + series("memslope_controller_up", 0, pod="a"), {4: [], 6: ["ControllerFailing"]})
    fires(standby, {6: ["ControllerFailing"]})
    fires([], {6: ["ControllerFailing"]}, enabled)
    fires(working + series("memslope_controller_breaker_open", 1), {2: ["RestartBreakerOpen"]})
    halted = series(
        "memslope_controller_halted", lambda minute: None if minute == 15 else 1, 10, 30, pod_namespace="ml"
    )
    fires(working + halted, {9: [], 10: ["JobCompletedOnEviction"], 15: ["JobCompletedOnEviction"], 33: []})


def test_alerts_read_no_series_of_processes_and_have_a_runbook_entry():
    alerts = [rule for group in rules(*NODE)["groups"] for rule in group["rules"] if "alert" in rule]
    assert not re.search("memslope_(process|group)_", json.dumps(alerts))
    for page, pattern in ("runbook.md", r"^## (Memslope\w+)"), ("alerts.md", r"^\| \[(Memslope\w+)"):
        listed = re.findall(pattern, (ROOT / "docs" / page).read_text(), re.MULTILINE)
        assert sorted(listed) == sorted(rule["alert"] for rule in alerts)
