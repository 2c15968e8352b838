"""Pods, leaks and owners for the parts of the controller that do no I/O."""

from memslope.kube.controller.annotations import LeakRecord, NamedSuspect, PodMemory, to_annotations
from memslope.kube.controller.fleet import ObservedLeak
from memslope.kube.controller.ledger import EvictionStage, LedgerEntry
from memslope.kube.controller.objects import Gang, OwnerChain, Ref, format_time, read_pod
from memslope.kube.controller.policy import RestartRules
from memslope.model.samples import Resource

NOW, HOUR, MIB = 1_800_000_000.0, 3600, 2**20
HOST = PodMemory(Resource.HOST, "trainer")
RANK_3 = NamedSuspect("train.py", 41, 3)
GROWTH = LeakRecord(HOST, MIB, NOW - HOUR, 16 * 2**30, NOW + 600, RANK_3)
RULES = RestartRules(
    enabled=True,
    min_leak_age=1800,
    horizon=1800,
    max_age=120,
    cooldown=1800,
    max_per_job=3,
    max_per_hour=5,
    breaker_jobs=10,
    breaker_share=0.1,
)
VERSIONS = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2", "PyTorchJob": "kubeflow.org/v1"}


def ref(kind, name="ft"):
    return Ref(VERSIONS.get(kind, "apps/v1"), kind, name, f"{kind}-{name}")


def pod(name="ft-0", owner=ref("Job"), **changes):  # noqa: B008
    started = format_time(NOW - 2 * HOUR)
    metadata = {"namespace": "ml", "name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": started}
    status = {
        "phase": "Running",
        "containerStatuses": [{"name": "trainer", "state": {"running": {"startedAt": started}}}],
    }
    found = read_pod({"metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status})
    return found._replace(**{"owner": owner, "ready": True} | changes)


def marked(growth=GROWTH, **changes):
    annotations = {name: value for name, value in to_annotations(growth).items() if value is not None}
    return pod(**{"labels": {"memslope.io/leaking": "true"}, "annotations": annotations} | changes)


def leak(growth=GROWTH, **changes):
    left = growth.expected_oom and growth.expected_oom - NOW
    return ObservedLeak(growth, left, sampled=NOW, age=0.0, pod_uid="ft-0", source_up=True)._replace(**changes)


def owner(kind, name="ft", status=None, labels=None, **spec):
    return {"metadata": {"name": name, "uid": ref(kind, name).uid, "labels": labels}, "spec": spec, "status": status}


def job(name="ft", **spec):
    return owner("Job", name, **{"completions": 1} | spec)


def chain(kind, found, pods=(), jobs=None):
    jobs = jobs or ([found] if kind == "Job" else [])
    return OwnerChain((ref(kind),), gang=Gang(ref(kind), found, "name=ft", jobs, pods))


def restart(ago, head="ft", stage=EvictionStage.REPLACED, namespace="ml"):
    evicted, owners = Ref("v1", "Pod", "old", f"old-{ago}"), (ref("Job", head),)
    return LedgerEntry(
        NOW - ago, stage, namespace, evicted, "7", 30.0, owners, owners[0], "name=ft", NOW - HOUR, 0, "why"
    )
