"""The rules as the chart renders them, for firing and for silence."""

import functools

import pytest

from memslope.kube.injection.probe import PROBE_PATH_ADVICE
from memslope.model.evidence import Advice
from memslope.model.issues import Reason
from memslope.reports.advice import ADVICE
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
    judgement,
    of_pod,
    series,
    suspect,
)

INJECTOR = series("memslope_injector_ready", 1, job="memslope-injector", namespace="memslope", pod="injector")
TRAINER = {"namespace": "ml", "pod": "ft-0", "container": "trainer"}
JOB = {"namespace": "ml", "workload": "ft", "workload_kind": "Job"}
FIRING = 'ALERTS{alertstate="firing"}'
NODE = ("--set=node.enabled=true",)
SINCE = "since 1970-01-01 00:05 UTC"
NEAR_LIMIT = "At this rate the job runs out of memory within hours. Check that it has a recent checkpoint."
ATTACH = "For a Python job, run `kubectl memslope -n ml ft-0 --attach -c trainer` to find the"
FIND_CAUSE = f"Next step: {ATTACH} cause."
OOM_SUMMARY = "ml/ft: OOM-killed after its memory grew, in container trainer of pod ft-0"
OOM_KILL = "The kernel killed a process of the job."
PAST = "`memslope analyze --prometheus URL --job ml/{}` shows what its memory did, also after the pod is deleted."
UNREPORTED = "ml/ft: it was growing, and that is no longer reported"
NO_REPORT = (
    "No agent reports that growth now: the job may have ended, or its agent is down. "
    "`memslope analyze --prometheus URL --job ml/ft` shows what was seen."
)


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
    def run(inputs, name, summary, description, minute=30, labels=JOB, severity="critical", options=()):
        links = {"runbook_url": f"docs/runbook.md#memslope{name.lower()}", "dashboard_url": "/d/memslope-fleet"}
        if name.startswith(("Leak", "Limit", "Starts", "OOM")):
            links["dashboard_url"] = "/d/memslope-job?var-namespace=ml&var-workload=ft"
        alert = {"exp_labels": labels | {"severity": severity}}
        alert["exp_annotations"] = links | {"summary": summary, "description": description}
        wanted = {"eval_time": f"{minute}m", "alertname": f"Memslope{name}", "exp_alerts": [alert]}
        check(tmp_path, rules(*options), inputs, alerts=[wanted])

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
    fixed = growth(leaking=lambda minute: int(minute < 20), left=lambda minute: HOUR if minute < 20 else None)
    fires(fixed, {19: ["Leak", "LeakNearLimit"], 23: []})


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


@pytest.mark.parametrize("old_sidecars", [(), range(8), [0], range(1, 8)], ids=["new", "old", "worst-old", "worst-new"])
def test_64_ranks_are_one_alert_that_names_the_worst(says, old_sidecars):
    inputs = []
    for pod in range(8):
        if pod not in old_sidecars:
            first = 8 * pod + 3
            inputs += suspect(pod=f"ft-{pod}", pid=100 + first, process="train.py", rank=first, group="workers")
        inputs += growth(pod=f"ft-{pod}", slope=9 * GIB / HOUR, left=(3 if pod == 0 else 3.5) * HOUR)
        for rank in range(8 * pod, 8 * pod + 8):
            who = {"pod": f"ft-{pod}", "pid": 100 + rank, "process": "train.py", "rank": rank}
            inputs += growth("group", slope=(1.2 if rank == 3 else 1) * GIB / HOUR, group="workers", **who)
            # One that is faster for a moment is not what leaks.
            inputs += growth("process", leaking=0, slope=5 * GIB / HOUR, role="rank", **who)
    says(
        inputs,
        "LeakNearLimit",
        f"ml/ft rank 3 workers: host memory +1.2GiB/h {SINCE}, limit in 3h 0m",
        f"{NEAR_LIMIT} Most affected: the workers of train.py (pid 103) in container trainer of pod ft-0. "
        f"{FIND_CAUSE} 8 of the job's pods are growing.",
    )


def test_the_agents_suspect_wins_and_only_old_sidecars_get_the_fallback(tmp_path):
    inputs = []
    for workload in "named", "unnamed", "old":
        where = {"workload": workload, "pod": workload}
        inputs += growth(slope=100, **where) + growth("process", slope=90, pid=7, process="fastest", **where)
    inputs += suspect(10, workload="named", pod="named", pid=8, process="chosen", role="main")
    inputs += suspect(100, workload="unnamed", pod="unnamed")
    # This memory grows too, but is not the job's worst.
    inputs += suspect(500, workload="unnamed", pod="unnamed", resource="shm", pid=9, process="elsewhere")
    named = ({"workload": "named", "process": "chosen"}, 10), ({"workload": "old", "process": "fastest"}, 90)
    rates = (({"workload": name}, rate) for name, rate in (("named", 10), ("unnamed", 100), ("old", 90)))
    checks = [
        expect(f"sum by (workload, process) (process:memslope_{name}:slope_bytes_per_second)", 10, *named)
        for name in ("suspect", "worst")
    ]
    checks.append(expect("sum by (workload) (workload:memslope_worst:slope_bytes_per_second)", 10, *rates))
    check(tmp_path, rules(), inputs, checks)


@pytest.mark.parametrize(
    ("minute", "who", "where"),
    [
        (9, "rank 0: host memory +1GiB/h", "train.py (pid 7) in container"),
        (10, "rank 1: host memory +2GiB/h", "train.py (pid 8) in container"),
        (20, "pod ft-0: host memory +1.2GiB/h", "container"),
    ],
)
def test_a_change_of_suspect_changes_the_text_of_the_same_alert(says, minute, who, where):
    inputs = growth() + suspect(GIB / HOUR, end=10, pid=7, process="train.py", role="rank", rank=0)
    inputs += suspect(2 * GIB / HOUR, start=10, end=20, pid=8, process="train.py", role="rank", rank=1)
    inputs += suspect(start=20)
    description = f"{NEAR_LIMIT} Most affected: {where} trainer of pod ft-0. {FIND_CAUSE}"
    says(inputs, "LeakNearLimit", f"ml/ft {who} {SINCE}, limit in 3h 0m", description, minute)


CAUSE, LIKELY = {"cause": "retained-objects", "evidence": "rows"}, {"likely": "native-heap"}
STEPS_ABOUT_THE_PROBE = {  # And what an alert keeps of each. The last two are of release 0.1.0.
    ADVICE[Advice.USE_PROBE]: "",
    ADVICE[Advice.CHECK_DATASET]: " Look for what the dataset keeps in __getitem__.",
    PROBE_PATH_ADVICE: " Start the command with sh -c or python, or state the image's own PYTHONPATH.",
    "Run it with the probe: memslope run --probe, or in a pod with the sidecar, memslope.io/probe.": "",
    "No probe. State PYTHONPATH in the container's env, with the image's value or an empty one.": " No probe.",
}


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (CAUSE | {"code_location": "train.py:9"}, "Cause: retained-objects: rows. Next step: Look."),
        (CAUSE, f"Cause: retained-objects: rows. Next step: Look. {ATTACH} line."),
        (CAUSE | {"cause": "worker-copy-on-write"}, "Cause: worker-copy-on-write: rows. Next step: Look."),
        ({"likely": "native-heap, shared-memory"}, f"Likely causes: native-heap, shared-memory. {FIND_CAUSE} Look."),
        (LIKELY | {"code_location": "train.py:9"}, f"Likely causes: native-heap. Line: train.py:9. {FIND_CAUSE} Look."),
        *(
            (LIKELY | {"next_step": step}, f"Likely causes: native-heap. {FIND_CAUSE}{kept}")
            for step, kept in STEPS_ABOUT_THE_PROBE.items()
        ),
    ],
)
def test_the_text_says_why_the_worst_leaks_and_names_attach_once(says, labels, words):
    def told(pod, **labels):
        return series(
            "memslope_container_diagnosis_info", 1, **of_pod(pod, container="trainer", resource="host", **labels)
        )

    inputs = (
        growth()
        + growth(pod="ft-1", left=9 * HOUR)
        + told("ft-1", cause="other")
        + told("ft-0", **{"next_step": "Look."} | labels)
    )
    summary = f"ml/ft pod ft-0: host memory +1.2GiB/h {SINCE}, limit in 3h 0m"
    says(
        inputs,
        "LeakNearLimit",
        summary,
        f"{NEAR_LIMIT} Most affected: container trainer of pod ft-0. {words} 2 of the job's pods are growing.",
    )


@pytest.mark.parametrize(
    ("figures", "summary"),
    [
        (
            {"resource": "shm", "slope": 300 * MIB / HOUR, "left": 9e5},
            f"/dev/shm +300MiB/h {SINCE}, limit in 10d 10h",
        ),
        (
            {"resource": "gpu", "gpu": "2", "slope": 2.5 * MIB, "left": 4000},
            f"GPU 2 memory +8.789GiB/h {SINCE}, limit in 1h 6m",
        ),
        ({"left": None, "onset": -90000}, "host memory +1.2GiB/h since 1969-12-30 23:00 UTC"),
    ],
)
def test_text_without_a_process(says, figures, summary):
    description = "The job's memory keeps growing and is not levelling off, which usually means a leak. "
    description += f"Most affected: container trainer of pod ft-0. {FIND_CAUSE}"
    trickle = growth("process", **figures | {"slope": MIB / HOUR}, pid=9, process="tensorboard", role="other")
    says(growth(**figures) + trickle, "Leak", f"ml/ft pod ft-0: {summary}", description, severity="warning")


def test_a_process_name_is_never_expanded_as_a_template(says):
    figures = {"leaking": 0, "left": 45.2, "slope": 600 * MIB}
    inputs = growth(**figures) + suspect(600 * MIB, pid=7, process='{{ a"b }}', role="main")
    says(
        inputs,
        "LimitImminent",
        'ml/ft {{ a"b }}: host memory +2.06TiB/h since 1970-01-01 00:05 UTC, limit in 45s',
        "At this rate the job runs out of memory within minutes. "
        "Have it write a checkpoint, or raise its memory limit. "
        'Most affected: {{ a"b }} (pid 7) in container trainer of pod ft-0. ' + FIND_CAUSE,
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
    on_gpu = agent() + growth(resource="gpu", leaking=0, left=20, start=19, end=20)
    fires(KILLS[kill] + on_gpu, [] if kill == "counted" else {25: ["DiedOfMemory"]})
    fires(KILLS[kill] + growth(left=10 * HOUR, start=50), {40: [], 60: ["Leak"]} if kill != "ended" else {40: []})


@pytest.mark.parametrize("named", [suspect, functools.partial(growth, "process")], ids=["new", "old"])
def test_text_of_an_oom_kill(says, named):
    inputs = KILLS["ended"] + growth(end=20) + named(end=20, pid=7, process="train.py", role="rank", rank=3)
    says(
        inputs,
        "OOMKilled",
        OOM_SUMMARY,
        f"{OOM_KILL} Last seen in rank 3: host memory +1.2GiB/h {SINCE}. {PAST.format('ft')}",
    )


def test_an_oom_kill_is_not_explained_by_another_pods_leak(says):
    killed = KILLS["ended"] + growth(leaking=0, left=900, end=20, node="gpu-1")
    killed += suspect(GIB, end=10, pid=7, process="loader", node="gpu-1")
    other = growth(pod="ft-5", slope=GIB, node="gpu-2") + growth(resource="gpu", slope=GIB, node="gpu-1")
    description = f"{OOM_KILL} Last seen in pod ft-0: host memory +1.2GiB/h {SINCE}. {PAST.format('ft')}"
    says(killed + other, "OOMKilled", f"{OOM_SUMMARY} on node gpu-1", description)


PAGES = ["Leak", "LeakNearLimit", "LimitImminent"]
LEAK = "keeps growing and is not levelling off, which usually means a leak."
IN_TRAINER = f"container trainer of pod ft-0. {FIND_CAUSE}"
STARTED = series("memslope_container_start_time_seconds", 0, **of_pod(container="trainer", resource="host"))


def until(minute, before, after):
    return lambda now: before if now < minute else after


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        (
            (),
            [
                (1, 0, 1, 300, ["Leak"]),
                (0, 0, 0, 60, []),
                (2, 1, 1, 300, PAGES),
                (2, None, 1, 3 * HOUR, PAGES[:2]),
                (1, 1, 1, 3 * HOUR, PAGES[:2]),
                (2, None, 0, 300, ["LimitImminent"]),
                (1, 1, 1, 5 * HOUR, ["Leak"]),
                (0, 1, 0, 900, []),
                (1, None, 1, None, ["Leak"]),
            ],
        ),
        (
            ("--set=prometheusRule.nearLimit=2d,prometheusRule.imminentLimit=1h",),
            [(1, 1, 1, 30 * HOUR, PAGES[:2]), (1, 0, 1, 30 * HOUR, ["Leak"]), (0, 1, 0, 3000, ["LimitImminent"])],
        ),
        (
            ("--set=prometheusRule.nearLimit=1h,prometheusRule.imminentLimit=2m",),
            [(2, 1, 1, 3 * HOUR, ["Leak"]), (2, 1, 0, 300, []), (2, 1, 1, 100, PAGES)],
        ),
    ],
    ids=["defaults", "raised", "lowered"],
)
def test_only_a_trusted_forecast_within_the_charts_threshold_pages(tmp_path, options, cases):
    """Each case is a job, with its risk, trust, whether it leaks, time left and alerts."""
    inputs = [one for n, (*figures, _) in enumerate(cases) for one in judged(*figures, workload=n)]
    firing = [
        ({"workload": str(n), "alertname": f"Memslope{name}"}, 1) for n, case in enumerate(cases) for name in case[-1]
    ]
    checks = [expect(f"count by (workload, alertname) ({FIRING})", 30, *firing)]
    check(tmp_path, rules(*options), inputs + INJECTOR, checks)


def test_start_up_and_the_hold_apply_to_a_critical_risk(fires):
    fires(STARTED + judged(2, 1, leaking=0, left=60), {5: ["StartsNearLimit"], 15: ["LimitImminent"]})
    fires(STARTED + judged(0, 0, leaking=0, left=60), [])
    options = ("--set=prometheusRule.startUp=30m,prometheusRule.for=5m",)
    fires(STARTED + judged(2, 1, 0, 60), {4: [], 29: ["StartsNearLimit"], 36: ["LimitImminent"]}, options)


def test_an_old_sidecar_pages_beside_a_new_one_and_does_not_make_it_page(fires):
    fires(judged(1, 0, left=60) + growth(pod="ft-1"), {30: PAGES[:2]})
    fires(judged(1, 0, left=60) + growth(pod="ft-1", left=30 * HOUR), {30: ["Leak"]})


@pytest.mark.parametrize("paging", [judged(2, 1), growth()], ids=["new", "old"])
def test_a_page_describes_the_memory_that_pages(says, paging):
    nearer = judged(1, 0, left=60, pod="ft-1", resource="shm")
    summary = f"ml/ft pod ft-0: host memory +1.2GiB/h {SINCE}, limit in 3h 0m"
    description = f"{NEAR_LIMIT} Most affected: {IN_TRAINER} 2 of the job's pods are growing."
    says(paging + nearer, "LeakNearLimit", summary, description)
    # A failed scrape does not turn it to the other one.
    says(judged(2, 1, end=30) + nearer, "LeakNearLimit", UNREPORTED, f"{NEAR_LIMIT} {NO_REPORT}")


@pytest.mark.parametrize(
    ("trusted", "job_ends", "words"),
    [
        (1, None, ""),
        (0, None, " The evidence does not yet show that the job will reach the limit."),
        (0, 9 * HOUR, " The evidence does not yet show that the job will reach the limit."),
        (0, 2 * HOUR, " The job should end before it reaches the limit."),
    ],
)
def test_a_warning_says_why_it_is_no_page(says, trusted, job_ends, words):
    inputs = judged(1, trusted, left=5 * HOUR) + series("memslope_job_end_timestamp_seconds", job_ends, **of_pod())
    summary = f"ml/ft pod ft-0: host memory +1.2GiB/h {SINCE}, limit in 5h 0m"
    says(inputs, "Leak", summary, f"The job's memory {LEAK}{words} Most affected: {IN_TRAINER}", severity="warning")


def goes_flat(minute, resumes=90, **labels):
    """A critical leak that the agent calls stable from `minute`."""

    def value(growing, flat):
        return lambda now: flat if minute <= now < resumes else growing

    return judged(value(2, 0), value(1, None), value(1, 0), value(300, None), **labels)


def test_an_all_clear_resolves_at_once(fires):
    fires(goes_flat(20), {19: PAGES, 20: []})
    fires(judged(until(20, 2, 1), until(20, 1, 0), left=300), {19: PAGES, 20: ["Leak"]})
    loaded = judged(until(5, 2, 0), until(5, 1, None), leaking=0, left=until(5, 60, None))
    fires(STARTED + loaded, {4: ["StartsNearLimit"], 5: []})


@pytest.mark.parametrize(
    "inputs",
    [
        judged(2, 1, left=300, end=20),
        judged(2, 1, left=300, end=20) + goes_flat(20, pod="ft-1"),
        judged(2, 1, left=300, end=20) + judgement(0, None, resource="shm"),
        judged(until(20, 2, 1), 1, left=until(20, 300, 9 * HOUR)),
        growth(leaking=until(20, 1, 0), left=until(20, 300, None)),
        descriptors(2, 1, left=300, end=20) + judgement(0, None, end=20),
    ],
    ids=["failed-scrape", "another-pod", "another-memory", "trusted-forecast-jumps", "old-sidecar", "descriptors"],
)
def test_anything_but_an_all_clear_is_waited_out(fires, inputs):
    fires(inputs, {19: PAGES, 20: PAGES, 21: PAGES})


def test_a_page_outlasts_a_new_sidecar_that_is_down(fires):
    lost = series("up", until(20, 1, 0), job="memslope-sidecar", namespace="ml", pod="ft-0")
    fires(lost + judged(2, 1, end=20), {40: ["Leak", "LeakNearLimit", "AgentDown"]})


def test_a_leak_that_pauses_alerts_again_unless_keep_firing_for_is_raised(fires):
    fires(goes_flat(20, resumes=24), {20: [], 24: [], 25: PAGES})
    raised = ("--set=prometheusRule.keepFiringFor=10m",)
    fires(goes_flat(20, resumes=24), dict.fromkeys(range(19, 27), PAGES), raised)
    fires(goes_flat(20), {28: PAGES, 31: []}, raised)


def test_descriptors_alert_as_memory_does(fires):
    level = judgement(0, None)
    fires(level + descriptors(2, 1, left=300, end=20), {19: PAGES, 20: []})
    fires(level + descriptors(1, 0, left=300), {30: ["Leak"]})
    fires(level + descriptors(0, 0, leaking=0, left=300), [])


def test_descriptors_explain_no_oom_kill(fires):
    fires(KILLS["ended"] + descriptors(2, 1, left=60, end=20), {19: PAGES, 25: []})


@pytest.mark.parametrize(
    ("name", "figures", "left", "words"),
    [
        ("Leak", (1, None, 1, None), "", f"The job's count of open file descriptors {LEAK}"),
        ("LeakNearLimit", (2, 1), ", limit in 3h 0m", NEAR_LIMIT.replace("memory", "file descriptors")),
        (
            "LimitImminent",
            (2, 1, 1, 45),
            ", limit in 45s",
            "At this rate the job runs out of file descriptors within minutes. Have it write a checkpoint.",
        ),
        (
            "StartsNearLimit",
            (2, 1, 0, 45),
            ", limit in 45s",
            "The job has just started and may still be loading. "
            "Unless the growth stops, it runs out of file descriptors within minutes.",
        ),
    ],
)
def test_text_about_descriptors(says, name, figures, left, words):
    """The job's memory leaked earlier, and its rate must not show."""
    advice = "Close the files, sockets or pipes that it leaves open. A higher `ulimit -n` only buys time."
    says(
        STARTED + goes_flat(2) + descriptors(*figures, start=3),
        name,
        f"ml/ft rank 3: open file descriptors +600/h {SINCE}{left}",
        f"{words} Most affected: train.py (pid 7) in {IN_TRAINER} {advice}",
        minute=8,
        severity="critical" if "Limit" in name and "Starts" not in name else "warning",
    )


@pytest.mark.parametrize(
    ("memory", "name", "words"),
    [
        ({"resource": "gpu", "gpu": "0"}, "GPU 0 memory", "GPU memory within minutes. Have it write a checkpoint."),
        (
            {"resource": "shm"},
            "/dev/shm",
            "/dev/shm within minutes. Have it write a checkpoint, or delete the files there that it no longer needs.",
        ),
    ],
)
def test_only_host_memory_has_a_limit_to_raise(says, memory, name, words):
    says(
        judged(2, 1, left=300, node="gpu-1", **memory) + judged(2, 1, pod="ft-1", leaking=0, node="gpu-2"),
        "LimitImminent",
        f"ml/ft pod ft-0: {name} +1.2GiB/h {SINCE}, limit in 5m 0s",
        f"At this rate the job runs out of {words} "
        f"Most affected: container trainer of pod ft-0 on node gpu-1. {FIND_CAUSE} 2 of the job's pods are growing.",
    )


def test_text_while_the_agent_is_not_heard(says):
    says(
        target("ft-0", until(20, 1, 0)) + judged(2, 1, end=20),
        "LeakNearLimit",
        UNREPORTED,
        f"{NEAR_LIMIT} {NO_REPORT}",
    )


def test_an_all_clear_for_a_gpu_needs_a_driver_that_answers(fires):
    level = judgement(0, None) + judged(2, 1, left=300, end=20, resource="gpu", gpu="0")
    fires(level, {19: PAGES, 20: []})
    fires(level + issue("hang", "failing", start=20), {21: PAGES})


def test_one_ignored_pod_silences_its_job(fires):
    failing = series("memslope_source_gap", 1, source="nvml", reason="hang", severity="failing", **of_pod())
    down = series("up", 0, job="memslope-sidecar", namespace="ml", pod="ft-2", action="ignore")
    fires(
        agent("ft-1", action="ignore") + growth(left=60) + judged(2, 1, pod="ft-3") + KILLS["ended"] + failing + down,
        [],
    )


def target(pod, value=0, job="memslope-sidecar", **span):
    return series("up", value, job=job, namespace="ml", pod=pod, **span)


def test_agents_that_are_down(fires, says):
    inputs = target("a", lambda minute: int(minute < 10)) + target("b", start=10)
    fires(inputs, {13: [], 16: ["AgentDown"]})
    fires(target("crashing", lambda minute: int(minute % 8 == 0)), dict.fromkeys(range(6, 25), ("AgentDown",)))
    summary = "ml: Prometheus cannot scrape 1 memslope node agent, so leaks can go undetected"
    description = "Check the agent's log, and any NetworkPolicy between it and Prometheus. Start with pod a on node n."
    labels = {"namespace": "ml", "job": "memslope-node"}
    down = target("a", job="memslope-node", node="n")
    says(down, "AgentDown", summary, description, labels=labels, severity="warning")


def test_pods_that_start_and_finish_are_not_down(fires):
    finished = target("done") + series("kube_pod_status_phase", 1, namespace="ml", pod="done", phase="Succeeded")
    passing = [one for start in range(0, 60, 2) for one in target(f"pod-{start}", start=start, end=start + 3)]
    fires(finished + passing + target("other", job="node-exporter"), [])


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


@pytest.mark.parametrize("access", ["auto", "none"])
def test_only_failures_and_gpus_without_an_agent_raise_the_source_alert(tmp_path, access):
    absent = "no-driver", "no-devices", "off", "left-to-node", "starting", "waiting", "not-found"
    cases = [(reason, severity) for reason in Reason for severity in ("note", "limited", "failing")]
    cases += [(reason, "absent") for reason in absent]
    inputs = [one for reason, severity in cases for one in issue(reason, severity, pod=severity)]
    alerting = [({"pod": "failing", "reason": reason}, 1) for reason in Reason]
    if access == "auto":
        alerting.append(({"pod": "absent", "reason": "left-to-node"}, 1))
    recorded = expect("group by (pod, reason) (pod:memslope_blind:info)", 1, *alerting)
    check(tmp_path, rules(f"--set=agent.gpuAccess={access}"), inputs, [recorded])


def test_a_daemons_own_metrics_raise_no_alert(fires):
    own = series("process_resident_memory_bytes", lambda minute: minute * GIB, **of_pod())
    own += series("memslope_internal_errors_total", lambda minute: minute, **of_pod())
    own += series("memslope_collector_duration_seconds", 30, collector="nvml", **of_pod())
    fires(agent() + own, [])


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
    cause = "memslope cannot read nvml (hang), so leaks can go undetected"
    description = "The memslope agent is running, but one of its data sources is not available. "
    description += "Its log has the cause and the fix. Pods affected: 1, such as ft-0."
    earlier = issue("crash", "failing", end=10)
    says(earlier + issue("hang", "failing"), "SourceFailing", f"ml/ft: {cause}", description, severity="warning")
    says(issue("hang", "failing", end=30), "SourceFailing", f"ml/ft: {cause}", description, severity="warning")
    of_node_agent = issue("hang", "failing", workload="", workload_kind="", node="n")
    summary, description = f"ml/ft-0 on node n: {cause}", description.replace("ft-0", "ft-0 on node n")
    says(of_node_agent, "SourceFailing", summary, description, 30, {"namespace": "ml"}, "warning")
    left = issue("left-to-node", "absent")
    summary = "ml/ft: memslope cannot read nvml (left-to-node), so leaks can go undetected"
    description = "The memslope agent is running, but one of its data sources is not available. The sidecar leaves "
    description += "the GPUs to the node agent. Check that one runs on that node, and its log. "
    says(left, "SourceFailing", summary, f"{description}Pods affected: 1, such as ft-0.", severity="warning")


def test_pods_without_their_sidecar(fires, says):
    labels = {"namespace": "memslope", "pod_namespace": "ml", "workload": "ft", "workload_kind": "Job"}
    missed = [one for pod in "ab" for one in series("memslope_injector_missed_pods", 8, pod=pod, **labels)]
    summary = "ml/ft: 8 opted-in pods run without the memslope sidecar, so leaks can go undetected"
    opt_out = "If they need no watching, label them and their template memslope.io/inject=false."
    description = (
        "The pods started before the memslope.io/inject label was set, or while the injector was down. "
        f"New ones get the sidecar, and the node agent's node.podSelector can cover these. {opt_out}"
    )
    says(missed, "SidecarMissing", summary, description, severity="warning")
    description = (
        "memslope left the sidecar out (quota), because the job would not fit its quota with it. "
        "Their annotation memslope.io/left-out has the details. "
        f"The node agent (node.enabled=true) watches such pods, which ends this alert. {opt_out}"
    )
    left_out = series("memslope_injector_missed_pods", 8, reason="quota", **labels)
    says(left_out, "SidecarMissing", summary, description, severity="warning")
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
    summary = "ml: 1 pod cannot start, because the memslope sidecar fails to start"
    description = "Fix the sidecar's error, or remove the memslope.io/inject label and recreate the pods. "
    description += "In pod ft-0, the error is ImagePullBackOff."
    says(waiting("ImagePullBackOff"), "SidecarBlocksPod", summary, description, labels={"namespace": "ml"})


def test_a_quota_that_sidecars_fill_pages_at_once(fires, says):
    labels = {"namespace": "memslope", "pod_namespace": "ml", "workload": "ft", "workload_kind": "Job", "quota": "gpus"}
    blocked = [one for pod in "ab" for one in series("memslope_injector_blocked_jobs", 1, 30, 40, pod=pod, **labels)]
    fires(blocked, {29: [], 30: ["QuotaBlocksJob"], 42: []})
    says(
        blocked,
        "QuotaBlocksJob",
        "ml/ft: the job cannot create its pods, because memslope sidecars take up the ResourceQuota gpus",
        "Raise the quota, or run the job without sidecars: label its pod template memslope.io/inject=false and "
        "recreate it. `kubectl -n ml get events --field-selector reason=MemslopeQuotaBlocksJob` has the figures.",
    )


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
