"""Owners, nodes, ignored namespaces and upgrades. Each case is a job or a namespace of its own."""

from tests.monitoring.test_death_rules import death, kube_state, watched
from tests.monitoring.test_rules import FIRING, INJECTOR, rules, target
from tests.support.promtool import HOUR, agent, check, expect, growth, issue, judged, of_pod, series

OWNERS = "--set=ownerLabels={team,app.kubernetes.io/part-of}"
PAGES = "Leak", "LeakNearLimit", "LimitImminent"


def of_injector(name, job, namespace="ml", replica="a", **labels):
    own = {"job": "memslope-injector", "namespace": "memslope", "pod": replica, "instance": replica}
    about = {"pod_namespace": namespace, "workload": job, "workload_kind": "Job"}
    return series(f"memslope_injector_{name}", 1, **own, **about, **labels)


def leak(job, pod=0, **labels):
    return judged(2, 1, left=300, workload=job, pod=f"{job}-{pod}", **labels)


def firing(by, minute, cases, lately=None):
    """Just these fire, once each. A case is the values of `by` and the names. `lately` also counts earlier alerts."""
    alerts = f"count_over_time({FIRING}[{lately}])" if lately else FIRING
    wanted = [
        ({label: value for label, value in zip(by, values, strict=True) if value} | {"alertname": f"Memslope{name}"}, 1)
        for *values, names in cases
        for name in names
    ]
    return expect(f"count by ({', '.join(by)}, alertname) ({alerts})", minute, *wanted)


def test_alerts_have_their_owner_and_no_other_new_label(tmp_path):
    nlp = {"team": "nlp", "node": "gpu-1", "action": "restart"}
    inputs = leak("leaks", **nlp) + leak("nobodys") + growth(left=None, workload="unlimited", team="nlp")
    inputs += leak("launched") + leak("launched", 1, team="nlp") + leak("launched", 2, team="nlp")
    inputs += death("spikes", extra=nlp) + death("killed", pattern="leak", extra=nlp)
    inputs += watched("kubelet", **nlp) + kube_state("kubelet")
    inputs += growth(leaking=0, end=20, workload="grew", pod="grew-0", **nlp) + kube_state("grew")
    inputs += issue("hang", "failing", workload="blind", **nlp) + target("a", **nlp) + target("b", team="vision")
    inputs += of_injector("missed_pods", "missed", team="nlp", reason="argo")
    for replica in "ab":
        inputs += of_injector("blocked_jobs", "blocked", replica=replica, team="nlp", quota="gpus")
    cases = [
        ("leaks", "nlp", PAGES),
        ("nobodys", "platform", PAGES),
        ("unlimited", "nlp", ["Leak"]),
        ("launched", "nlp", PAGES),
        ("spikes", "nlp", ["DiedOfMemory"]),
        ("kubelet", "nlp", ["DiedOfMemory"]),
        ("killed", "nlp", ["OOMKilled"]),
        ("grew", "nlp", ["OOMKilled"]),
        ("blind", "nlp", ["SourceFailing"]),
        ("missed", "nlp", ["SidecarMissing"]),
        ("blocked", "nlp", ["QuotaBlocksJob"]),
        ("", "nlp", ["AgentDown"]),
        ("", "vision", ["AgentDown"]),
        ("", "platform", ["InjectorDown"]),
    ]
    known = "alertname, alertstate, severity, namespace, workload, workload_kind, job, team"
    checks = [firing(("workload", "team"), 25, cases), firing(("workload", "team"), 60, cases, "2h")]
    checks.append(expect(f"group without ({known}) (ALERTS)", 25, ({}, 1)))
    check(tmp_path, rules(OWNERS, "--set=prometheusRule.alertLabels.team=platform"), inputs, checks)


def test_no_alert_flaps_or_doubles_when_its_series_change_their_labels(tmp_path):
    """After a restart of Prometheus, the old series linger beside the new ones."""
    new = {"team": "nlp", "node": "gpu-1", "action": "annotate"}

    def relabelled(make, overlap=5, gap=0):
        return make(end=20 + overlap, instance="old") + make(start=20 + gap, instance="new", **new)

    def node_leak(name):
        def make(instance, **labels):
            own = {key: labels[key] for key in ("start", "end", "node") if key in labels}
            own |= {"job": "memslope-node", "instance": name + instance}
            up = series("up", 1, namespace="memslope", pod=name + instance, **own)
            return up + judged(2, 1, left=300, workload=name, pod=name, **labels | own)

        return make

    def old_sidecar(**labels):
        where = {"workload": "old", "pod": "old"} | labels
        return growth(left=300, **where) + growth("process", pid=7, process="train.py", role="main", **where)

    def partly_covered(**labels):
        return series(
            "memslope_source_up", 1, source="procfs", **of_pod("m-0", "missed", job="memslope-node", **labels)
        )

    inputs = relabelled(lambda **labels: leak("overlaps", **labels)) + relabelled(old_sidecar)
    inputs += relabelled(lambda **labels: leak("switches", **labels), overlap=0)
    inputs += relabelled(node_leak("two-agents")) + relabelled(node_leak("no-agent"), overlap=0, gap=6)
    inputs += relabelled(lambda **labels: issue("hang", "failing", workload="blind", **labels))
    inputs += relabelled(partly_covered) + series(
        "memslope_injector_missed_pods", 2, end=20, pod_namespace="ml", workload="missed", workload_kind="Job"
    )
    inputs += series(
        "memslope_injector_missed_pods",
        2,
        21,
        pod_namespace="ml",
        workload="missed",
        workload_kind="Job",
        team="nlp",
        reason="quota",
    )
    inputs += target("down", end=25) + target("down", start=20, node="gpu-1", action="annotate")
    # Its first scrape under the new labels fails.
    inputs += target("fine", 1, end=20) + target("fine", lambda minute: int(minute > 20), start=20, **new)
    cases = [(job, "", PAGES) for job in ("overlaps", "old", "switches", "two-agents", "no-agent")]
    cases += [("blind", "", ["SourceFailing"]), ("missed", "", ["SidecarMissing"]), ("", "", ["AgentDown"])]
    checks = [
        firing(("workload", "team"), 45, cases, "2h"),
        expect(f"min(count_over_time({FIRING}[29m30s]))", 45, ({}, 30)),
    ]
    checks.append(expect("count(target:memslope_down:info)", 22, ({}, 1)))
    check(tmp_path, rules(OWNERS), inputs + INJECTOR, checks)


def test_an_alert_ends_soon_after_its_node_has_gone(tmp_path):
    own = {"job": "memslope-node", "instance": "gone", "end": 20}
    inputs = series("up", 1, **own) + growth(left=9 * HOUR, **own) + INJECTOR
    check(tmp_path, rules(), inputs, [firing(("workload",), 27, [("ft", ["Leak"])]), expect(FIRING, 31)])


def test_an_ignored_namespace(tmp_path):
    def ignored(namespace, instance, start=0, end=90, until=None):
        """The exporter runs from `start` to `end`, and names the namespace `until` then."""
        own = {"job": "memslope-controller", "instance": instance}
        return series("up", 1, start, end, **own) + series(
            "memslope_namespace_ignored", 1, start, until or end, pod_namespace=namespace, **own
        )

    # The exporter is away for five minutes.
    inputs = ignored("ml", "a", end=10) + ignored("ml", "b", start=15)
    inputs += leak("leaks") + leak("asks", action="annotate") + leak("elsewhere", namespace="other")
    inputs += death("spikes") + death("killed", pattern="leak") + watched("kubelet") + kube_state("kubelet")
    inputs += death("restarts", pattern="leak", extra={"action": "restart"})
    inputs += issue("hang", "failing", workload="blind") + target("down") + of_injector("missed_pods", "missed")
    inputs += of_injector("blocked_jobs", "blocked", quota="gpus") + series(
        "memslope_controller_halted", 1, pod_namespace="ml"
    )
    # memslope's own namespace, in which a sidecar is not scraped.
    inputs += ignored("own", "c") + series("up", 0, job="memslope-node", namespace="own", pod="agent")
    inputs += issue("hang", "failing", namespace="own", workload="", workload_kind="")
    inputs += series("memslope_injector_sidecar_pods", 1, pod_namespace="own")
    inputs += ignored("formerly", "d", until=30) + leak("heard-again", namespace="formerly")
    inputs += (
        ignored("lately", "e", start=30) + leak("silenced", namespace="lately") + agent("x", "x", namespace="lately")
    )
    always = [("ml", "asks", PAGES), ("other", "elsewhere", PAGES), ("ml", "restarts", ["OOMKilled"])]
    always += [("ml", "blocked", ["QuotaBlocksJob"]), ("ml", "", ["JobCompletedOnEviction"])]
    always += [("own", "", ["AgentDown", "SourceFailing"])]
    by = "namespace", "workload"
    checks = [
        firing(by, 29, [*always, ("lately", "silenced", PAGES)], "1h"),
        firing(by, 31, [*always, ("formerly", "heard-again", PAGES)]),
    ]
    check(tmp_path, rules(), inputs + INJECTOR, checks)
