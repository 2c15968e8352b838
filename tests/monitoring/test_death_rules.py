"""The alerts about deaths by memory. Each case is a job of its own."""

from memslope.reports.death_summaries import to_labels
from tests.monitoring.test_rules import (
    FIRING,
    INJECTOR,
    JOB,
    LEAK,
    NO_REPORT,
    OOM_KILL,
    OOM_SUMMARY,
    PAST,
    UNREPORTED,
    rules,
)
from tests.support.deaths_in_pods import ADVICE, LEVEL, spike
from tests.support.promtool import HOUR, agent, check, expect, growth, of_pod, series

WARNS, PAGES = "MemslopeDiedOfMemory", "MemslopeOOMKilled"
BARE = {"pattern": None, "process": None, "pid": None, "rank": None, "explanation": "The kubelet", "next_step": ""}
DETAILS = f"{LEVEL} Next step: {ADVICE}"


def death(job="ft", exporter="controller", start=20, end=35, late=0, extra=(), **changes):
    """One exporter's account of a death in minute 20."""
    labels = of_pod(f"{job}-0", job, job=f"memslope-{exporter}") | to_labels(spike(1, **changes)) | dict(extra)
    return series("memslope_container_death_timestamp_seconds", 1190 + late, start, end, **labels)


def grew(job, leaking=0):
    return growth(leaking=leaking, left=3 * HOUR, end=20, pod=f"{job}-0", workload=job)


def watched(job, end=20, **labels):
    return series("memslope_source_up", 1, 15, end, source="procfs", **of_pod(f"{job}-0", job, **labels))


def kube_state(job, restarts=False, reason="OOMKilled", end=90, container="trainer"):
    labels, prefix = {"namespace": "ml", "pod": f"{job}-0", "container": container}, "kube_pod_container_status_"
    count = series(f"{prefix}restarts_total", lambda minute: int(minute >= 20 and restarts), **labels)
    return count + series(f"{prefix}{'last_' * restarts}terminated_reason", 1, 20, end, reason=reason, **labels)


CASES = {
    "spike": (WARNS, death),
    "too-small": (WARNS, lambda job: death(job, pattern="too-small") + grew(job)),
    "unexplained": (WARNS, lambda job: death(job, **BARE)),
    "one-scrape": (WARNS, lambda job: death(job, "sidecar", end=21)),
    "exported-for-ever": (WARNS, lambda job: death(job, "sidecar", end=90)),
    "three-exporters": (
        WARNS,
        lambda job: death(job, "sidecar", certain=False) + death(job) + death(job, "node", **BARE) + grew(job),
    ),
    "leak-or-load": (WARNS, lambda job: death(job, pattern="leak", may_be_load=True) + grew(job)),
    "gpu-leak": (WARNS, lambda job: death(job, kind="gpu-oom", pattern="leak")),
    "shm-leak": (WARNS, lambda job: death(job, kind="shm-full", pattern="leak") + grew(job)),
    "descriptor-leak": (WARNS, lambda job: death(job, kind="too-many-files", pattern="leak")),
    "only-likely-leak": (WARNS, lambda job: death(job, "sidecar", pattern="leak", certain=False) + grew(job)),
    "kube-state": (WARNS, lambda job: watched(job) + kube_state(job)),
    "kube-state-pod-deleted": (WARNS, lambda job: watched(job) + kube_state(job, end=21)),
    "kube-state-pod-lives": (WARNS, lambda job: watched(job, 90) + kube_state(job)),
    "kube-state-restart": (WARNS, lambda job: watched(job, 90) + kube_state(job, restarts=True)),
    "leak": (PAGES, lambda job: death(job, pattern="leak")),
    "leak-confirmed-later": (
        PAGES,
        lambda job: death(job, "sidecar", pattern="leak", certain=False) + death(job, start=21, pattern="leak"),
    ),
    "leak-and-kube-state": (PAGES, lambda job: death(job, start=21, pattern="leak") + watched(job) + kube_state(job)),
    "growth-of-an-old-sidecar": (PAGES, lambda job: death(job, "node", **BARE) + grew(job)),
    "growth-as-released": (PAGES, lambda job: death(job, pattern="too-small") + grew(job) + kube_state(job)),
    "unwatched": (None, kube_state),
    "the-sidecars-own": (None, lambda job: watched(job) + kube_state(job, container="memslope")),
    "kill-9": (None, lambda job: watched(job) + kube_state(job, reason="Error")),
    "last-week": (None, lambda job: death(job, "sidecar", late=-7 * 24 * HOUR, pattern="leak")),
    "ignored": (
        None,
        lambda job: (
            death(job, extra={"action": "ignore"}) + death(job, "node", extra={"action": "ignore"}, pattern="leak")
        ),
    ),
    "ignored-kube-state": (None, lambda job: watched(job, action="ignore") + kube_state(job)),
    "ignored-peer": (None, lambda job: agent("peer", job, action="ignore") + death(job) + death(job, pattern="leak")),
}


def test_each_death_raises_one_alert_and_only_for_a_while(tmp_path):
    inputs = [one for job, (_, make) in CASES.items() for one in make(job)]
    firing = [({"workload": job, "alertname": name}, 1) for job, (name, _) in CASES.items() if name]
    checks = [expect(f"count by (workload, alertname) ({FIRING})", minute, *firing) for minute in (21, 33)]
    checks.append(expect(f"count by (workload, alertname) (count_over_time({FIRING}[2h]))", 89, *firing))
    checks += [expect(f"count_over_time({FIRING}[20m])", 19), expect(f"count_over_time({FIRING}[45m])", 89)]
    check(tmp_path, rules(), inputs + INJECTOR, checks)


def alert(name, job, summary, description):
    links = {"runbook_url": f"docs/runbook.md#{name.lower()}"}
    links["dashboard_url"] = f"/d/memslope-job?var-namespace=ml&var-workload={job}"
    labels = JOB | {"workload": job, "severity": "critical" if name == PAGES else "warning"}
    return {"exp_labels": labels, "exp_annotations": links | {"summary": summary, "description": description}}


def test_the_text_of_a_death(tmp_path):
    def died(job, summary, pid=" (pid 41)", details=f"{DETAILS} ", node=""):
        where = f"A process of the job died{pid} in container trainer of pod {job}-0{node and f' on node {node}'}."
        return alert(WARNS, job, f"ml/{job}: {summary}", f"{where} {details}{PAST.format(job)}")

    at = "at 1970-01-01 00:19 UTC"
    inputs = death("a", "sidecar", certain=False) + death("a") + death("a", "node", late=9, **BARE)
    inputs += death("a", late=-300, pid=7, explanation="An earlier one.")
    inputs += death("b", kind="gpu-oom", gpu="3", certain=False, pattern="neighbour")
    inputs += death("c", kind="shm-full", process='{{ a"b }}', rank=None, extra={"node": "gpu-1"})
    inputs += death("d", kind="too-many-files", **BARE) + watched("e", node="gpu-2") + kube_state("e")
    inputs += death("ft", pattern="leak", extra={"node": "gpu-3"})
    warnings = [
        died("a", f"train.py rank 0 was OOM-killed (spike) {at}"),
        died("b", f"train.py rank 0 probably ran out of GPU 3 memory (neighbour) {at}"),
        died("c", '{{ a"b }} died of a full /dev/shm (spike) ' + at, node="gpu-1"),
        died("d", f"a process died of too many open files {at}", "", "The kubelet "),
        died("e", "a container was OOM-killed", "", "", "gpu-2"),
    ]
    page = alert(PAGES, "ft", f"{OOM_SUMMARY} on node gpu-3", f"{OOM_KILL} {DETAILS} {PAST.format('ft')}")
    expected = {WARNS: warnings, PAGES: [page]}
    wanted = [{"eval_time": "25m", "alertname": name, "exp_alerts": alerts} for name, alerts in expected.items()]
    check(tmp_path, rules(), inputs, alerts=wanted)


def test_the_last_text_of_a_leak_says_that_its_job_died(tmp_path):
    summary = f"{UNREPORTED}. A process died of memory at 00:19 UTC"
    last = alert("MemslopeLeak", "ft", summary, f"The job's memory {LEAK} {NO_REPORT}")
    wanted = {"eval_time": "21m", "alertname": "MemslopeLeak", "exp_alerts": [last]}
    check(tmp_path, rules(), grew("ft", leaking=1) + death(), alerts=[wanted])
