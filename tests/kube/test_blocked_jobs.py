"""A job that sidecars keep from making its pods gets an Event and a metric, and no other job does."""

import pytest

from memslope.kube.api import ApiError
from memslope.kube.webhook.quota import blocked, job_pods, reporter, sidecar_search
from memslope.kube.webhook.quota.refusals import EVENT_REASON, Refusals
from memslope.kube.webhook.quota.reporter import BlockedJobsReporter
from tests.support.fake_kube_api import failure, timestamp
from tests.support.pods import injected
from tests.support.quota_cluster import pod_of, quota_cluster, reference, template


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """With a quota of 1024Mi, of which the job `first` takes 512Mi and its sidecars 192Mi."""
    monkeypatch.setattr(reporter, "_REST_FACTOR", 0)
    monkeypatch.setattr(job_pods, "_PAGE_SIZE", "1")
    monkeypatch.setattr(blocked, "_TURN_SECONDS", 0)
    with quota_cluster(tmp_path, monkeypatch) as running:
        running.quota(1024)
        assert running.start([pod_of(running.job("first", 2))] * 2) == {"with": 2}
        yield running


class Replica:
    def __init__(self, cluster, refusals=None):
        self.refusals = refusals or Refusals(cluster.api)
        self.reporter = BlockedJobsReporter(cluster.api, self.refusals, [("team", "team")])

    def blocked(self, checks=2):
        self.refusals.follow_events()
        for _ in range(checks):
            self.reporter.refresh()
        return [sample.labels for family in self.reporter.collect() for sample in family.samples]


def refuse(cluster, owner, requested="limits.memory=256Mi", seconds_ago=0):
    """The Event of a controller whose pod was over the quota."""
    message = (
        f'Error creating: pods "x" is forbidden: exceeded quota: q, requested: {requested}, used: a=1, limited: a=1'
    )
    event = {"type": "Warning", "reason": "FailedCreate", "involvedObject": reference(owner), "message": message}
    metadata = {"name": f"event-{len(cluster.list('events'))}"}
    cluster.create("events", "ml", event | {"metadata": metadata, "lastTimestamp": timestamp(seconds_ago)})


def second_job(cluster, pods=2):
    job = cluster.job("second", pods, template(labels={"team": "nlp"}))
    assert cluster.start([pod_of(job)] * 2) == {"without": 1, "refused": 1}
    refuse(cluster, job)
    return job


def own_events(cluster):
    return [event for event in cluster.list("events") if event["reason"] == EVENT_REASON]


def series(workload, kind="Job", **owner):
    return {"pod_namespace": "ml", "workload": workload, "workload_kind": kind, "quota": "q", **owner}


def test_two_replicas_report_a_second_job_with_one_event(cluster):
    replicas = Replica(cluster), Replica(cluster)
    assert replicas[0].blocked() == []
    job = second_job(cluster)
    assert replicas[0].blocked(checks=1) == []
    assert [replica.blocked(checks=3) for replica in replicas] == [[series("second", team="nlp")]] * 2
    [event] = own_events(cluster)
    assert (event["type"], event["involvedObject"]) == ("Warning", reference(job) | {"namespace": "ml"})
    assert event["message"].startswith(
        "memslope's sidecars keep this job from making 1 pod: they take limits.memory 192Mi of ResourceQuota q, "
        "and without them it would fit. Raise that quota by limits.memory 192Mi, or"
    )
    assert [call.method for call in cluster.calls if call.method != "GET"] == ["POST", "POST", "PATCH"]


def test_the_events_name_an_amount_that_frees_all_the_jobs_and_follow_a_change(cluster):
    def cures():
        return [event["message"].partition("Raise that quota by ")[2].split(",")[0] for event in own_events(cluster)]

    cluster.store(template(100) | {"metadata": {"name": "plain"}})
    cluster.quota(1124)
    cluster.store(template(300) | {"metadata": {"name": "other"}})
    for name in "ab":
        refuse(cluster, cluster.job(name, 1, template(100)), "limits.memory=100Mi")
    replica = Replica(cluster)
    assert replica.blocked() == [series("a"), series("b")]
    assert cures() == ["limits.memory 192Mi"] * 2
    cluster.delete("pods", "ml", "other")
    cluster.quota(1220)
    cluster.store(injected(template(300) | {"metadata": {"name": "other"}}))
    assert replica.blocked() == [series("a"), series("b")]
    assert cures() == ["limits.memory 288Mi"] * 2
    cluster.quota(1220 + 288)
    assert cluster.start(pod_of(cluster.get("jobs", "ml", name)) for name in "ab")["refused"] == 0


def test_a_new_injector_goes_on_reporting_a_job_whose_maker_wrote_no_event(cluster):
    job = cluster.job("second", 2)
    assert cluster.start([pod_of(job)] * 2) == {"without": 1, "refused": 1}
    assert Replica(cluster, cluster.lookups.refusals).blocked() == [series("second")]
    successor = Replica(cluster)
    assert successor.blocked() == [series("second")]
    cluster.quota(1216)
    assert successor.blocked() == Replica(cluster).blocked() == []


def end_first_job(cluster, change):
    for pod in cluster.list("pods")[:2]:
        cluster.patch("pods", "ml", pod["metadata"]["name"], change)
    cluster.update_status()


ENDINGS = {
    "raised": lambda cluster: cluster.quota(1216),
    "lowered too far": lambda cluster: cluster.quota(1023),
    "no quota": lambda cluster: cluster.delete("resourcequotas", "ml", "q"),
    "deleted": lambda cluster: cluster.delete("jobs", "ml", "second"),
    "made anew": lambda cluster: cluster.job("second", 2),
    "scaled in": lambda cluster: cluster.patch("jobs", "ml", "second", {"spec": {"parallelism": 1}}),
    "suspended": lambda cluster: cluster.patch("jobs", "ml", "second", {"spec": {"suspend": True}}),
    "failed": lambda cluster: cluster.patch(
        "jobs", "ml", "second", {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
    ),
    "first job done": lambda cluster: end_first_job(cluster, {"status": {"phase": "Succeeded"}}),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_series_goes_when_the_job_is_no_longer_blocked(cluster, ending):
    second_job(cluster)
    replica = Replica(cluster)
    assert replica.blocked()
    ENDINGS[ending](cluster)
    assert replica.blocked(checks=1) == []


def test_silence_for_a_job_that_would_not_have_fitted_anyway(cluster):
    second_job(cluster, pods=3)
    assert (Replica(cluster).blocked(), own_events(cluster)) == ([], [])


def test_silence_for_a_job_that_is_short_of_another_resource_too(cluster):
    second_job(cluster)
    cluster.quota(10**6, "counts", more={"pods": "3"})
    assert Replica(cluster).blocked() == []


def test_silence_if_other_webhooks_make_the_pod_too_large_anyway(cluster):
    refuse(cluster, cluster.job("second", 1), "limits.memory=513Mi")
    replica = Replica(cluster)
    assert replica.blocked() == []
    refuse(cluster, cluster.get("jobs", "ml", "second"), "limits.memory=512Mi")
    assert replica.blocked() == [series("second")]


def test_silence_while_it_waits_for_terminating_pods(cluster):
    second_job(cluster)
    end_first_job(cluster, {"metadata": {"deletionTimestamp": timestamp(), "deletionGracePeriodSeconds": 3600}})
    assert Replica(cluster).blocked() == []


@pytest.mark.parametrize("requested", ["limits.memory=1Gi,requests.nvidia.com/gpu=8", "requests.storage=1Gi", "a=b=c"])
def test_a_refusal_that_sidecars_cannot_have_caused_costs_no_lookup(cluster, requested):
    refuse(cluster, cluster.job("second", 2), requested)
    cluster.calls.clear()
    assert Replica(cluster).blocked() == []
    assert {call.path for call in cluster.calls} == {"/api/v1/events"}


def test_sidecars_in_its_own_manifest(cluster):
    job = cluster.job("written", 1, injected(template()))
    assert cluster.start([pod_of(job)]) == {"refused": 1}
    refuse(cluster, job, "limits.memory=352Mi")
    assert Replica(cluster).blocked() == [series("written")]
    assert "take limits.memory 288Mi of" in own_events(cluster)[0]["message"]


@pytest.mark.parametrize(("copies", "is_blocked"), [(2, True), (3, False)])
def test_a_job_set_is_judged_and_reported_as_a_whole(cluster, copies, is_blocked):
    labels = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": "w"}
    entry = {"name": "w", "replicas": copies, "template": {"spec": {"template": template(labels=labels)}}}
    job_set = cluster.add("jobset.x-k8s.io/v1alpha2", "JobSet", "set", {"replicatedJobs": [entry]})
    jobs = [cluster.job(f"set-w-{index}", 1, template(labels=dict(labels))) for index in range(copies)]
    assert cluster.start(map(pod_of, jobs))["without"] == 1
    for job in jobs[1:]:
        refuse(cluster, job)
    assert Replica(cluster).blocked() == [series("set", "JobSet")] * is_blocked
    assert [event["involvedObject"]["uid"] for event in own_events(cluster)] == [
        job_set["metadata"]["uid"]
    ] * is_blocked


def test_a_deployment(cluster):
    spec = {"replicas": 1, "template": template(512, {"pod-template-hash": "abc"})}
    cluster.add("apps/v1", "Deployment", "web", spec)
    refuse(cluster, cluster.add("apps/v1", "ReplicaSet", "web-abc", spec))
    assert Replica(cluster).blocked() == [series("web", "Deployment")]


@pytest.mark.parametrize(("seconds_ago", "is_blocked"), [(10, True), (600, False)])
def test_a_job_of_an_unknown_kind_until_it_makes_a_pod_or_stops_trying(cluster, seconds_ago, is_blocked):
    owner = cluster.add("example.com/v1", "Sweep", "s", {"template": template(1)})
    refuse(cluster, owner, "limits.memory=512Mi", seconds_ago)
    replica = Replica(cluster)
    assert replica.blocked() == [series("s", "Sweep")] * is_blocked
    claim = "without them that pod would fit. The job's size is unknown"
    assert [claim in event["message"] for event in own_events(cluster)] == [True] * is_blocked
    cluster.store(pod_of(owner))
    assert replica.blocked() == []


@pytest.mark.parametrize(("options", "is_blocked"), [({}, True), ({"dryRun": True}, False)])
def test_a_bare_pod_is_known_from_its_admission(cluster, options, is_blocked):
    assert cluster.start([template(512) | {"metadata": {"name": "p"}}], **options) == {"refused": 1}
    assert Replica(cluster, cluster.lookups.refusals).blocked() == [series("p", "Pod")] * is_blocked


def test_the_series_outlasts_a_failed_check_and_a_refused_event(cluster, caplog):
    second_job(cluster)
    cluster.intercept = lambda call: call.method == "POST" and failure(403, "events is forbidden")
    replica = Replica(cluster)
    assert replica.blocked(checks=4)
    assert caplog.text.count("events is forbidden") == 1
    cluster.intercept = lambda call: "/namespaces/" in call.path and failure(500, "etcd is down")
    with pytest.raises(ApiError):
        replica.blocked()
    assert replica.blocked(checks=0)


def test_events_are_listed_again_after_a_watch_has_expired(cluster):
    replica = Replica(cluster)
    cluster.intercept = lambda call: "watch" in call.query and failure(410, "too old")
    assert replica.blocked() == []
    second_job(cluster)
    assert replica.blocked()


def queue(cluster, ages):
    """One-pod jobs of 400Mi, of which one would fit beside `first` without its sidecars."""
    for name, seconds_ago in ages.items():
        job = cluster.job(name, 1, template(400))
        cluster.patch("jobs", "ml", name, {"metadata": {"creationTimestamp": timestamp(seconds_ago)}})
        refuse(cluster, job, "limits.memory=400Mi")


def job_reads(cluster):
    return [call.path.rpartition("/")[2] for call in cluster.calls if "/jobs/" in call.path]


def test_of_a_queue_only_the_oldest_jobs_that_would_fit_are_reported(cluster):
    queue(cluster, {"a": 100, "b": 300, "c": 200})
    replica = Replica(cluster)
    assert replica.blocked() == [series("b")]
    refuse(cluster, cluster.get("jobs", "ml", "b"), "limits.memory=400Mi")
    assert replica.blocked() == Replica(cluster).blocked() == [series("b")]
    assert len(own_events(cluster)) == 1
    cluster.delete("jobs", "ml", "b")
    assert replica.blocked() == [series("c")]


def test_a_job_that_has_some_of_its_pods_comes_first_and_waits_for_no_turn(cluster, monkeypatch):
    monkeypatch.setattr(blocked, "_TURN_SECONDS", 3600)
    second_job(cluster)
    refuse(cluster, cluster.job("older", 1))
    cluster.patch("jobs", "ml", "older", {"metadata": {"creationTimestamp": timestamp(7200)}})
    assert Replica(cluster).blocked() == [series("second", team="nlp")]


@pytest.mark.parametrize(
    ("age", "newcomer_mib", "is_blocked"), [(0, 399, False), (7200, 400, False), (7200, 399, True)]
)
def test_a_job_that_is_new_or_in_a_moving_queue_is_not_blocked(cluster, monkeypatch, age, newcomer_mib, is_blocked):
    monkeypatch.setattr(blocked, "_TURN_SECONDS", 3600)
    cluster.quota(1024 + newcomer_mib)
    old = {"name": "old", "creationTimestamp": timestamp(7200)}
    cluster.store(template(newcomer_mib) | {"metadata": old})
    queue(cluster, {"a": age})
    replica = Replica(cluster)
    assert replica.blocked(checks=1) == []
    cluster.delete("pods", "ml", "old")
    cluster.create("pods", "ml", template(newcomer_mib) | {"metadata": {"name": "new"}})
    assert replica.blocked() == [series("a")] * is_blocked


def test_a_check_reads_only_some_jobs_of_a_long_queue(cluster, monkeypatch):
    monkeypatch.setattr(reporter, "MAX_READS", 3)
    queue(cluster, {f"j{index}": 100 + index for index in range(7)})
    cluster.calls.clear()
    replica = Replica(cluster)
    assert replica.blocked(checks=4) == [series("j6")]
    assert len(job_reads(cluster)) == 4 * 3
    cluster.delete("jobs", "ml", "j6")
    assert replica.blocked() == [series("j5")]


def test_a_namespace_without_sidecars_costs_one_read_of_each_job(cluster, monkeypatch):
    monkeypatch.setattr(sidecar_search, "MAX_READS", 2)
    monkeypatch.setattr(sidecar_search, "_RELIST_SECONDS", 3600)
    end_first_job(cluster, {"status": {"phase": "Succeeded"}})
    cluster.store(template(700) | {"metadata": {"name": "plain"}})
    queue(cluster, {"a": 0, "b": 0, "c": 0})
    cluster.calls.clear()
    replica = Replica(cluster)
    assert (replica.blocked(checks=1), job_reads(cluster)) == ([], ["a", "b"])
    assert (replica.blocked(checks=5), job_reads(cluster)) == ([], ["a", "b", "c"])
    [listed] = [call for call in cluster.calls if "/jobs/" not in call.path and call.path != "/api/v1/events"]
    assert (listed.query["labelSelector"], listed.query["resourceVersion"]) == ("memslope.io/sidecar", "0")
    refuse(cluster, cluster.job("written", 1, injected(template())), "limits.memory=352Mi")
    assert replica.blocked() == [series("written")]


def test_a_sidecar_that_comes_later_is_noticed(cluster, monkeypatch):
    monkeypatch.setattr(sidecar_search, "_RELIST_SECONDS", 0)
    end_first_job(cluster, {"status": {"phase": "Succeeded"}})
    queue(cluster, {"a": 0})
    replica = Replica(cluster)
    assert replica.blocked() == []
    cluster.store(injected(template(600) | {"metadata": {"name": "later"}}))
    assert replica.blocked() == [series("a")]
