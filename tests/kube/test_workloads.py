import pytest

from memslope.kube.workloads import Workload, find_workload

JOB = {"batch.kubernetes.io/job-name": "inner", "job-name": "inner"}
KUBEFLOW = {"training.kubeflow.org/job-name": "ft"}
LONG = "n" * 54


@pytest.mark.parametrize("controller", [None, Workload("Other", "other")])
@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ({"batch.kubernetes.io/job-name": "ft"}, "Job"),
        (JOB | {"jobset.sigs.k8s.io/jobset-name": "ft"}, "JobSet"),
        (KUBEFLOW | {"training.kubeflow.org/operator-name": "pytorchjob-controller"}, "PyTorchJob"),
        (KUBEFLOW, "PyTorchJob"),
        (JOB | KUBEFLOW | {"training.kubeflow.org/operator-name": "mpi-operator"}, "MPIJob"),
        (KUBEFLOW | {"training.kubeflow.org/operator-name": "mpijob-controller"}, "MPIJob"),
        (KUBEFLOW | {"training.kubeflow.org/operator-name": "tfjob-controller"}, "TFJob"),
        ({"ray.io/cluster": "ft"}, "RayCluster"),
        ({"volcano.sh/job-name": "ft"}, "VolcanoJob"),
        ({"leaderworkerset.sigs.k8s.io/name": "ft", "statefulset.kubernetes.io/pod-name": "ft-0-1"}, "LeaderWorkerSet"),
        ({"workflows.argoproj.io/workflow": "ft"}, "Workflow"),
    ],
)
def test_training_jobs(labels, kind, controller):
    assert find_workload("pod-x1y2z", labels, controller) == (kind, "ft")


@pytest.mark.parametrize(
    ("pod", "labels", "controller", "expected"),
    [
        (
            "a-b-5d4f8c7b9-x1y2z",
            {"pod-template-hash": "5d4f8c7b9"},
            ("ReplicaSet", "a-b-5d4f8c7b9"),
            ("Deployment", "a-b"),
        ),
        (f"{LONG}-5d4x1y2z", {"pod-template-hash": "5d4f8"}, ("ReplicaSet", f"{LONG}-5d4f8"), ("Deployment", LONG)),
        (
            "db-1-12",
            {"statefulset.kubernetes.io/pod-name": "db-1-12"},
            ("StatefulSet", "db-1"),
            ("StatefulSet", "db-1"),
        ),
        ("log-x1y2z", {"pod-template-generation": "1"}, ("DaemonSet", "log"), ("DaemonSet", "log")),
    ],
)
def test_built_in_kinds_with_and_without_their_controller(pod, labels, controller, expected):
    assert find_workload(pod, labels) == find_workload(pod, labels, Workload(*controller)) == expected


def test_other_owners_and_bare_pods():
    assert find_workload("p", {}, Workload("SparkApplication", "etl")) == ("SparkApplication", "etl")
    assert find_workload("p", {}) == ("Pod", "p")
