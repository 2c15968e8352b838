"""`memslope status` as a process, against an API server that is a table of answers."""

import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from memslope.kube.controller.annotations import to_annotations
from memslope.kube.controller.lease import Heartbeat
from memslope.kube.controller.objects import format_time
from memslope.kube.status import controller_health, find_controller_health
from tests.support.cases import GROWTH, HOUR, NOW
from tests.support.fleet import serve
from tests.support.live import memslope

LEASES = "/apis/coordination.k8s.io/v1/leases"
BEAT = Heartbeat(NOW, 30, (), 5, None)


def marked(name, job, left, namespace="ml", phase="Running", **more):
    now = time.time()
    growth = GROWTH._replace(since=now - HOUR, expected_oom=left and now + left)
    annotations = {key: value for key, value in to_annotations(growth).items() if value} | more
    metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1", "annotations": annotations}
    metadata |= {"creationTimestamp": format_time(0), "labels": {"memslope.io/leaking": "true", "job-name": job}}
    return {"metadata": metadata, "spec": {}, "status": {"phase": phase}}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    def answer(request):
        return server.paths.get(request.path) or server.paths.get(
            request.path.partition("?")[0], (403, {"message": "forbidden"})
        )

    server = serve(answer)
    pods = [
        marked("dead-0", "dead", 5, phase="Failed"),
        marked("endless-0", "endless", None, **{"memslope.io/process": "\x1b[2Jevil"}),
        marked("slow-0", "slow", 5.02 * HOUR),
        marked("fast-0", "fast", 1210),
        marked("fast-1", "fast", 610, **{"memslope.io/restart": "cooldown: wait."}),
    ]
    beat = {key: value for key, value in BEAT._replace(last_pass=time.time()).annotations().items() if value}
    server.paths = {
        "/api/v1/namespaces/ml/pods": (200, {"items": pods}),
        "/api/v1/namespaces/default/pods": (200, {"items": []}),
        "/api/v1/namespaces/ml/pods?fieldSelector=metadata.name%3Dfast-1": (200, {"items": pods[-1:]}),
        "/api/v1/pods": (200, {"items": [*pods, marked("seg-0", "seg", 200, "vision")]}),
        LEASES: (200, {"items": [{"metadata": {"annotations": beat}}]}),
    }
    contexts = {"research": {"cluster": "c", "user": "u", "namespace": "ml"}, "plain": {"cluster": "c", "user": "u"}}
    config = {"clusters": [{"name": "c", "cluster": {"server": server.url}}], "users": [{"name": "u", "user": {}}]}
    config |= {"contexts": [{"name": name, "context": context} for name, context in contexts.items()]}
    (tmp_path / "config").write_text(json.dumps(config | {"current-context": "research"}))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/missing:{tmp_path}/config")
    yield server
    server.shutdown()


def test_one_row_for_each_job_the_soonest_to_die_first(cluster):
    done = memslope("status")
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "JOB PODS OOM IN MEMORY RATE AGE PROCESS CAUSE RESTART WORST POD",
        "Job/fast 2 10 min host +3.5 GiB/h 60 min train.py rank 3 - cooldown fast-1",
        "Job/slow 1 5 h host +3.5 GiB/h 60 min train.py rank 3 - - slow-0",
        "Job/endless 1 - host +3.5 GiB/h 60 min ?[2Jevil rank 3 - - endless-0",
        "Job/dead 0 (+1 ended) ended host +3.5 GiB/h - train.py rank 3 - - dead-0",
    ]


def test_the_risk_and_descriptors(cluster):
    counted = {"resource": "fds", "fds-per-hour": "600", "fds-limit": "1024", "risk": "critical"}
    pods = [
        marked("loader-0", "loader", 610, **{"memslope.io/risk": "warning"}),
        marked("files-0", "files", 1210, **{f"memslope.io/{name}": value for name, value in counted.items()}),
    ]
    cluster.paths["/api/v1/namespaces/ml/pods"] = 200, {"items": pods}
    cluster.paths["/api/v1/namespaces/ml/pods?fieldSelector=metadata.name%3Dfiles-0"] = 200, {"items": pods[1:]}
    assert [" ".join(line.split()[:7]) for line in memslope("status").stdout.splitlines()] == [
        "JOB PODS RISK OOM IN MEMORY RATE",
        "Job/files 1 critical 20 min fds +600/h",
        "Job/loader 1 warning 10 min host +3.5",
    ]
    page = memslope("status", "files-0").stdout
    assert ("Risk:         critical\n" in page, "Limit:        1024\n" in page, "OOM" in page) == (True, True, False)
    [files] = json.loads(memslope("status", "-ojson").stdout)["jobs"][0]["pods"]
    figures = [files[name] for name in ("risk", "fds_limit", "limit_bytes", "slope_bytes_per_second")]
    assert figures == ["critical", 1024, None, None]


def test_as_a_kubectl_plugin(cluster):
    plugin = Path(sys.executable).with_name("kubectl-memslope")
    listed = json.loads(subprocess.run([plugin, "-A", "-ojson"], capture_output=True, check=True).stdout)
    assert [job["workload"] for job in listed["jobs"]] == ["seg", "fast", "slow", "endless", "dead"]
    assert listed["jobs"][0]["pods"][0]["seconds_to_limit"] == pytest.approx(200, abs=30)
    command = [plugin, "status", "pod/fast-1", "--context", "plain", "-n", "ml"]
    page = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert "Process:      train.py rank 3 (pid 41)\n" in page
    assert "Restart:      cooldown: wait.\n" in page


@pytest.mark.parametrize(("answer", "words"), [((200, {"items": []}), "no controller runs"), ((403, {}), "not known")])
def test_an_empty_list_is_not_called_healthy_while_nothing_looks(cluster, answer, words):
    cluster.paths[LEASES] = answer
    done = memslope("status", "--context=plain")
    assert (done.stdout, words in done.stderr, "in namespace default" in done.stderr) == ("", True, True)


@pytest.mark.parametrize(("age", "state"), [(5, "unknown"), (600, "absent")])
def test_a_controller_that_has_just_started_is_not_called_absent(age, state):
    api = SimpleNamespace(list_metadata=lambda path, query: [{"creationTimestamp": format_time(NOW - age)}])
    assert find_controller_health(api, "ml", NOW).state == state


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({}, "ok"),
        ({"last_pass": NOW - 600}, "stale"),
        ({"error": "Prometheus is down", "watched_jobs": None}, "failing"),
        ({"watched_jobs": 0}, "failing"),
        ({"namespaces": ["vision"]}, "absent"),
        ({"namespaces": ["vision", "ml"]}, "ok"),
    ],
)
def test_the_controllers_health(changes, state):
    assert controller_health([BEAT._replace(**changes)], "ml", NOW).state == state


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status", "--context=other"], "other"),
        (["status", "--kubeconfig=/nowhere"], "no kubeconfig at /nowhere"),
        (["status", "--kubeconfig", __file__], "cannot use"),
        (["status", "-n", "secret"], "forbidden"),
        (["status", "-n", "default", "gone-0"], "no pod gone-0"),
        (["status", "Job/fast"], "is not a pod"),
        (["status", "-A", "fast-1"], "--namespace"),
        (["controller", "--prometheus-url=http://127.0.0.1:1"], "give --context or --kubeconfig"),
    ],
)
def test_mistakes(cluster, arguments, cause, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    done = memslope(*arguments)
    assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (2, True, 1)
