"""A job gets sidecars only if all of it fits its quotas with them."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace

import pytest

from memslope.kube.injection.patch import inject
from memslope.kube.webhook import cache
from memslope.kube.webhook.quota import check
from memslope.kube.webhook.quota.job_size import KINDS
from tests.support.chart import render
from tests.support.fake_kube_api import failure, timestamp
from tests.support.pods import SETTINGS, container, injected
from tests.support.quota_cluster import SIDECAR_MIB, memory_limit, pod_of, quota_cluster, template

WHOLE = 256 + SIDECAR_MIB


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with quota_cluster(tmp_path, monkeypatch) as running:
        yield running


def indexed_job(cluster):
    return [pod_of(cluster.job("a", 9, completions=4, completionMode="Indexed"))] * 4


def job_set(cluster):
    def entry(name, copies, pods, mib):
        labels = {"jobset.sigs.k8s.io/jobset-name": "a", "jobset.sigs.k8s.io/replicatedjob-name": name}
        spec = {"parallelism": pods, "template": template(mib, labels)}
        return {"name": name, "replicas": copies, "template": {"spec": spec}}

    entries = [entry("driver", 1, 1, 128), entry("workers", 2, 2, 512)]
    cluster.add("jobset.x-k8s.io/v1alpha2", "JobSet", "a", {"replicatedJobs": entries})
    jobs = [
        cluster.add("batch/v1", "Job", f"a-{one['name']}-{index}", one["template"]["spec"])
        for one in entries
        for index in range(one["replicas"])
    ]
    return [pod_of(job) for job in jobs for _ in range(job["spec"]["parallelism"])]


def kubeflow(cluster, version="v1", kind="PyTorchJob", first="Master", role_label="replica-type"):
    specs = {first: {"template": template(128)}, "Worker": {"replicas": 3, "template": template(512)}}
    framework = kind.removesuffix("Job").lower()
    job = cluster.add(f"kubeflow.org/{version}", kind, "a", {f"{framework}ReplicaSpecs": specs})
    labels = {"training.kubeflow.org/job-name": "a", "training.kubeflow.org/operator-name": f"{framework}-operator"}
    return [
        pod_of(job, spec["template"], labels | {f"training.kubeflow.org/{role_label}": name.lower()})
        for name, spec in specs.items()
        for _ in range(spec.get("replicas", 1))
    ]


def mpi(cluster):
    return kubeflow(cluster, "v2beta1", "MPIJob", "Launcher", "job-role")


def volcano(cluster):
    tasks = [{"name": "ps", "replicas": 1, "template": template(128)}]
    tasks += [{"name": "worker", "replicas": 2, "template": template(512)}]
    job = cluster.add("batch.volcano.sh/v1alpha1", "Job", "a", {"tasks": tasks})
    return [
        pod_of(job, task["template"], {"volcano.sh/job-name": "a", "volcano.sh/task-spec": task["name"]})
        for task in tasks
        for _ in range(task["replicas"])
    ]


def ray(cluster):
    group = {"groupName": "gpus", "replicas": 1, "minReplicas": 2, "numOfHosts": 2, "template": template(512)}
    spec = {"headGroupSpec": {"template": template(128)}, "workerGroupSpecs": [group]}
    found = cluster.add("ray.io/v1", "RayCluster", "a", spec)
    head = pod_of(found, template(128), {"ray.io/cluster": "a", "ray.io/group": "headgroup"})
    return [head, *[pod_of(found, template(512), {"ray.io/cluster": "a", "ray.io/group": "gpus"})] * 4]


def leader_worker_set(cluster):
    templates = {"size": 3, "leaderTemplate": template(128), "workerTemplate": template(512)}
    spec = {"replicas": 2, "leaderWorkerTemplate": templates}
    cluster.add("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "a", spec)
    owner, prefix = cluster.add("apps/v1", "StatefulSet", "a", {"replicas": 2}), "leaderworkerset.sigs.k8s.io"
    return [
        pod_of(owner, template(512 if index else 128), {f"{prefix}/name": "a", f"{prefix}/worker-index": str(index)})
        for index in (0, 0, 1, 1, 2, 2)
    ]


def stateful_set(cluster):
    return [pod_of(cluster.add("apps/v1", "StatefulSet", "a", {"replicas": 3, "template": template()}))] * 3


def deployment_with_its_surge(cluster):
    cluster.add("apps/v1", "Deployment", "a", {"replicas": 5, "template": template()})
    old, new = (
        cluster.add("apps/v1", "ReplicaSet", f"a-{name}", {"template": template(labels={"pod-template-hash": name})})
        for name in ("old", "new")
    )
    return [pod_of(old)] * 5 + [pod_of(new)] * 2


def bare(name, mib=256, **spec):
    return template(mib, **spec) | {"metadata": {"name": name}}


def kueue_pod_group(cluster):
    metadata = {"labels": {"kueue.x-k8s.io/pod-group-name": "a"}}
    metadata["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": "10", "kueue.x-k8s.io/role-hash": "1"}
    return [template() | {"metadata": metadata | {"name": f"a-{index}"}} for index in range(10)]


JOBS = [indexed_job, job_set, kubeflow, mpi, volcano, ray, leader_worker_set, stateful_set, deployment_with_its_surge]


@pytest.mark.parametrize("make", [*JOBS, kueue_pod_group])
@pytest.mark.parametrize(("short_by", "outcome"), [(0, "with"), (1, "without")])
def test_all_of_a_job_gets_sidecars_or_none_of_it(cluster, make, short_by, outcome):
    cluster.store(bare("neighbour", 100))
    pods = make(cluster)
    sizes = [int(pod["spec"]["containers"][0]["resources"]["limits"]["memory"].removesuffix("Mi")) for pod in pods]
    cluster.quota(100 + sum(sizes) + len(pods) * SIDECAR_MIB - short_by)
    assert cluster.start(pods) == {outcome: len(pods)}


def test_a_job_that_fits_exactly_runs_whole_and_says_why_it_has_no_sidecars(cluster, caplog):
    cluster.quota(1024)
    pods = indexed_job(cluster)
    reason = "sidecars would put its job's 4 pods over ResourceQuota q by limits.memory 384Mi"
    first = cluster.admit(pods[0])
    assert (first.outcome, first.left_out, first.warnings) == (
        "left-out",
        "quota",
        [f"memslope: no sidecar, as {reason}"],
    )
    assert first.pod["metadata"]["annotations"] == {"memslope.io/left-out": f"No sidecar, as {reason}."}
    assert reason in caplog.text
    assert cluster.start(pods) == {"without": 4}


@pytest.mark.parametrize(("mib", "has_sidecar"), [(4 * WHOLE, True), (4 * WHOLE - 1, False)])
def test_pods_that_come_at_once_to_two_replicas_get_one_answer(cluster, monkeypatch, mib, has_sidecar):
    monkeypatch.setattr(cache, "CACHE_SECONDS", 3600)
    cluster.quota(mib)
    pod, replicas = indexed_job(cluster)[0], [cluster.new_replica(), cluster.new_replica()]
    with ThreadPoolExecutor(4) as pool:
        admitted = list(pool.map(lambda replica: cluster.admit(pod, replica), replicas * 2))
    assert [one.has_sidecar for one in admitted] == [has_sidecar] * 4
    assert len([call for call in cluster.calls if call.path.endswith("/pods")]) <= 2


def test_a_cached_answer_never_gets_a_pod_refused(cluster, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_SECONDS", 3600)
    cluster.quota(2 * WHOLE)
    pod = pod_of(cluster.job("a", 2))
    assert cluster.start([pod]) == {"with": 1}
    cluster.store(bare("neighbour", SIDECAR_MIB))
    assert cluster.start([pod]) == {"without": 1}


def after_a_later_webhook(pod):
    proxy = template(200)["spec"]["containers"][0] | {"name": "proxy"}
    return pod | {"spec": pod["spec"] | {"containers": [*pod["spec"]["containers"], proxy]}}


@pytest.mark.parametrize(("short_by", "keeps_it"), [(0, True), (1, False)])
def test_the_sidecar_is_taken_back_if_a_later_webhook_leaves_no_room_for_it(cluster, short_by, keeps_it):
    cluster.quota(2 * (WHOLE + 200) - short_by)
    made_from = template(volumes=[{"name": "data"}])
    made_from["metadata"]["annotations"] = {"container.apparmor.security.beta.kubernetes.io/trainer": "unconfined"}
    first = cluster.admit(pod_of(cluster.job("a", 2, made_from)))
    assert first.has_sidecar
    again = cluster.admit(after_a_later_webhook(first.pod))
    assert (again.has_sidecar, again.left_out) == (keeps_it, None if keeps_it else "quota")
    assert (again.pod["spec"]["volumes"] == [{"name": "data"}]) is not keeps_it
    assert any(key.endswith("/memslope") for key in again.pod["metadata"]["annotations"]) is keeps_it


def test_a_sidecar_that_is_written_in_the_manifest_stays(cluster):
    cluster.quota(256)
    assert cluster.admit(pod_of(cluster.job("a", 1, injected(template())))).has_sidecar


@pytest.mark.parametrize(("options", "second"), [({}, False), ({"dryRun": True}, True)])
def test_a_job_of_another_kind_that_is_starting_counts_before_its_pods_exist(cluster, monkeypatch, options, second):
    monkeypatch.setattr(check, "_STARTING_SECONDS", 3600)
    cluster.quota(3 * WHOLE + 256)
    assert cluster.admit(stateful_set(cluster)[0], **options).has_sidecar
    assert cluster.admit(pod_of(cluster.job("b", 1))).has_sidecar is second


@pytest.mark.parametrize("order", ["abababab", "babababa", "aaaabbbb", "bbbbaaaa"])
@pytest.mark.parametrize(("spare", "with_sidecars"), [(0, ""), (3, ""), (4, "a"), (7, "a"), (8, "ab")])
def test_jobs_that_are_submitted_together_run_whole_on_any_replica(cluster, order, spare, with_sidecars):
    cluster.quota(8 * 256 + spare * SIDECAR_MIB)
    pods = {name: pod_of(cluster.job(name, 4)) for name in "ab"}
    for name in order:
        outcome = "with" if name in with_sidecars else "without"
        assert cluster.start([pods[name]], lookups=cluster.new_replica()) == {outcome: 1}


@pytest.mark.parametrize("make", [*JOBS, kueue_pod_group, lambda _: [bare("a", 1024)]])
@pytest.mark.parametrize(("short_by", "outcome"), [(0, "with"), (1, "without")])
def test_any_kind_leaves_room_for_a_job_that_has_no_pods_yet(cluster, make, short_by, outcome):
    pods = make(cluster)
    cluster.job("z", 1, template(20_000, {"memslope.io/inject": "false"}))
    cluster.quota(20_000 + sum(map(memory_limit, pods)) // 2**20 + len(pods) * SIDECAR_MIB - short_by)
    assert cluster.start(pods[:1]) == {outcome: 1}


@pytest.mark.parametrize(("replicas", "has_sidecar"), [(3, False), (4, True), ("many", True)])
def test_a_job_leaves_room_for_another_of_its_kind_if_that_would_fit(cluster, replicas, has_sidecar):
    cluster.quota(6 * 256)
    cluster.add("apps/v1", "StatefulSet", "b", {"replicas": replicas, "template": template()})
    assert cluster.admit(stateful_set(cluster)[0]).has_sidecar is has_sidecar


def test_a_suspended_job_is_left_no_room(cluster):
    cluster.quota(8 * 256)
    cluster.job("b", 4, suspend=True)
    assert cluster.start(indexed_job(cluster)) == {"with": 4}


@pytest.mark.parametrize(("mib", "waits", "outcome"), [(2048, 1, "without"), (4096, 1, "with"), (10**6, 0, "with")])
def test_a_new_job_waits_once_for_others_unless_the_quota_is_roomy(cluster, monkeypatch, mib, waits, outcome):
    cluster.quota(mib)
    pods, slept = indexed_job(cluster), []
    created = datetime.fromisoformat(cluster.get("jobs", "ml", "a")["metadata"]["creationTimestamp"]).timestamp()

    def sleep(seconds):
        slept.append(seconds)
        cluster.job("b", 4)

    monkeypatch.setattr(check, "_GATHER_SECONDS", 1.5)
    clock = SimpleNamespace(time=lambda: created + sum(slept), monotonic=time.monotonic, sleep=sleep)
    monkeypatch.setattr(check, "time", clock)
    assert (cluster.start(pods), slept) == ({outcome: 4}, [1.5] * waits)


@pytest.mark.parametrize(("mib", "has_sidecar"), [(2048, False), (10**6, True)])
def test_only_a_roomy_quota_does_without_the_list_of_jobs(cluster, mib, has_sidecar):
    cluster.quota(mib)
    cluster.intercept = lambda call: call.path.endswith("/jobs") and failure(500, "etcd is down")
    assert cluster.admit(indexed_job(cluster)[0]).has_sidecar is has_sidecar


def test_jobs_that_start_together_are_not_counted_twice(cluster, monkeypatch):
    monkeypatch.setattr(check, "_STARTING_SECONDS", 3600)
    cluster.quota(6 * WHOLE)
    assert cluster.start([pod_of(cluster.job(name, 2)) for name in "abc"] * 2) == {"with": 6}


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({"metadata": {"deletionTimestamp": timestamp(), "deletionGracePeriodSeconds": 3600}}, "without"),
        ({"status": {"phase": "Failed"}}, "with"),
    ],
)
def test_a_replacement_does_not_wait_for_the_old_pod_because_of_its_sidecar(cluster, change, outcome):
    cluster.quota(2 * WHOLE + 256)
    pod = pod_of(cluster.job("a", 2))
    assert cluster.start([pod] * 2) == {"with": 2}
    cluster.patch("pods", "ml", cluster.list("pods")[0]["metadata"]["name"], change)
    cluster.update_status()
    assert cluster.start([pod]) == {outcome: 1}


def test_the_last_pods_of_a_job_need_room_only_for_themselves(cluster):
    cluster.quota(WHOLE)
    pod = pod_of(cluster.job("a", 4, completions=10))
    cluster.patch("jobs", "ml", "a", {"status": {"succeeded": 9}})
    assert cluster.start([pod]) == {"with": 1}


@pytest.mark.parametrize(("short_by", "has_sidecar"), [(0, True), (1, False)])
def test_other_templates_get_the_limit_ranges_defaults(cluster, short_by, has_sidecar):
    entry = {"type": "Container", "default": {"cpu": 1, "memory": "1Gi"}}
    cluster.create("limitranges", "ml", {"metadata": {"name": "a"}, "spec": {"limits": [entry]}})
    master = kubeflow(cluster)[0]
    worker = {"Worker": {"template": {"spec": {"containers": [container()]}}}}
    cluster.patch("pytorchjobs", "ml", "a", {"spec": {"pytorchReplicaSpecs": worker}})
    cluster.quota(128 + 3 * 1024 + 4 * SIDECAR_MIB - short_by)
    assert cluster.admit(master).has_sidecar is has_sidecar


@pytest.mark.parametrize(("resource", "hard"), [("cpu", "599m"), ("limits.cpu", "0.5"), ("memory", "1Gi")])
def test_each_resource_of_each_quota_counts(cluster, resource, hard):
    cluster.quota(10**6)
    cluster.quota(10**6, "other", more={resource: hard})
    assert "ResourceQuota other" in cluster.admit(indexed_job(cluster)[0]).warnings[0]


def test_a_quota_of_another_scope_does_not_count(cluster):
    cluster.quota(1, scopes=["Terminating"])
    assert cluster.admit(indexed_job(cluster)[0]).has_sidecar


def test_the_sidecar_is_not_the_one_container_without_a_demanded_limit(cluster):
    cluster.quota(10**6)
    zero = bare("a") | {"spec": {"containers": [container(resources={"limits": {"memory": "0"}})]}}
    assert "has each container state limits.memory" in cluster.admit(zero).warnings[0]
    assert cluster.admit(bare("b", resources={"limits": {"memory": "1Gi"}})).has_sidecar


@pytest.mark.parametrize("count", [1, 4, check.ASSUMED_PODS])
def test_bare_pods_that_fill_a_quota_all_run(cluster, count):
    cluster.quota(count * 256)
    assert cluster.start([bare(f"p{index}") for index in range(count)]) == {"without": count}


@pytest.mark.parametrize(("mib", "more"), [(check.ASSUMED_PODS * WHOLE, {}), (2 * WHOLE, {"pods": "2"})])
def test_a_bare_pod_gets_the_sidecar_where_that_costs_no_other_its_place(cluster, mib, more):
    cluster.quota(mib, more=more)
    assert cluster.admit(bare("a")).has_sidecar


def unnamed(mib=256, prefix="x-"):
    owner = {"apiVersion": "example.com/v1", "kind": "Sweep", "name": "s", "uid": "u", "controller": True}
    return template(mib) | {"metadata": {"generateName": prefix, "ownerReferences": [owner]}}


@pytest.mark.parametrize(("mib", "has_sidecar"), [(400, True), (256 + WHOLE, False), (2 * WHOLE, True)])
def test_a_reinvocation_does_not_count_an_unnamed_pod_against_itself(cluster, monkeypatch, mib, has_sidecar):
    monkeypatch.setattr(check, "_STARTING_SECONDS", 3600)
    cluster.quota(mib)
    first = cluster.admit(unnamed())
    assert (first.has_sidecar, cluster.admit(first.pod).pod) == (has_sidecar, first.pod)
    assert cluster.admit(unnamed()).has_sidecar is (mib == 2 * WHOLE)


def test_the_tries_of_a_pod_that_the_quota_refuses_take_no_room(cluster, monkeypatch):
    monkeypatch.setattr(check, "_STARTING_SECONDS", 3600)
    cluster.quota(400)
    assert cluster.start([unnamed(401, "large-")] * 3 + [unnamed()]) == {"refused": 3, "with": 1}


def test_a_pod_that_was_seen_and_never_made_costs_no_other_its_place(cluster, monkeypatch):
    monkeypatch.setattr(check, "_STARTING_SECONDS", 3600)
    cluster.quota(512)
    cluster.admit(unnamed(130, "invalid-"))
    assert cluster.start([unnamed()] * 2) == {"without": 2}


WITH_REPORT = SETTINGS._replace(variables={"MEMSLOPE_REPORT": "/dev/stdout"})


@pytest.mark.parametrize(("short_by", "outcome"), [(0, "with"), (1, "without")])
def test_a_sidecar_that_writes_a_report_is_larger_in_each_role(cluster, short_by, outcome):
    cluster.quota(128 + 3 * 512 + 4 * 256 - short_by)
    assert cluster.start(kubeflow(cluster), settings=WITH_REPORT) == {outcome: 4}


@pytest.mark.parametrize(
    ("configured", "mib"), [({}, 256), ({"memory_request": "1Gi"}, 1024), ({"memory_limit": "80Mi"}, 80)]
)
def test_the_limit_of_a_sidecar_that_writes_a_report(configured, mib):
    settings = WITH_REPORT._replace(resources=SETTINGS.resources._replace(**configured))
    [added] = (entry.value for entry in inject(template(), settings).patch if entry.path[-1] == "initContainers")
    assert memory_limit({"spec": {"containers": added}}) == mib * 2**20


@pytest.mark.parametrize(("plural", "code"), [("jobs", "quota"), ("pods", "quota"), ("resourcequotas", "api-error")])
def test_a_pod_is_left_out_if_its_quota_cannot_be_checked(cluster, plural, code):
    cluster.quota(1024)
    cluster.intercept = lambda call: failure(403, "forbidden") if f"/{plural}" in call.path else None
    admitted = cluster.admit(indexed_job(cluster)[0])
    assert (admitted.left_out, "cannot be checked" in admitted.warnings[0]) == (code, True)


def test_few_lookups_without_a_quota_and_no_list_of_pods_in_a_roomy_one(cluster, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_SECONDS", 3600)
    assert cluster.start([bare(name) for name in "abc"]) == {"with": 3}
    assert [call.path.rpartition("/")[2] for call in cluster.calls] == ["limitranges", "resourcequotas"]
    cluster.quota(10**6)
    assert cluster.start(job_set(cluster), lookups=cluster.new_replica()) == {"with": 5}
    assert not [call for call in cluster.calls if call.path.endswith("/pods")]


def test_the_chart_lets_the_injector_read_each_kind_of_job_and_its_runtime_class():
    objects = render("--set=injector.countMissedPods=false,agent.runtimeClassName=nvidia,ownerLabels={team}")
    [role], [deployment] = (
        [entry for entry in objects if (entry["kind"], entry["metadata"]["name"]) == (kind, "memslope-injector")]
        for kind in ("ClusterRole", "Deployment")
    )
    unnamed = [rule for rule in role["rules"] if "resourceNames" not in rule]
    granted = {
        (*rule["apiGroups"], name, verb) for rule in unnamed for name in rule["resources"] for verb in rule["verbs"]
    }
    assert granted == {
        *((kind.api_version.partition("/")[0], kind.plural, v) for kind in KINDS.values() for v in ("get", "list")),
        *(("", name, "list") for name in ("limitranges", "resourcequotas", "pods", "events")),
        *(("", "events", verb) for verb in ("watch", "create", "patch")),
    }
    assert [r["resourceNames"] for r in role["rules"] if r["resources"] == ["runtimeclasses"]] == [["nvidia"]]
    [injector] = deployment["spec"]["template"]["spec"]["containers"]
    assert {"name": "MEMSLOPE_OWNER_LABEL", "value": "team=team"} in injector["env"]
