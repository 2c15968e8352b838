"""The chart's controller, with real leaking jobs and their sidecars.

Left alone, they die after about 155 s. Their forecast is trusted from about 105 s, which leaves 40 s for an eviction.
"""

import json
import os
import re

import pytest

from tests.e2e.harness import (
    HOME,
    OURS,
    PYTHON_IMAGE,
    THROWAWAY,
    config_map,
    dying_jobs,
    eventually,
    job,
    plugin,
    status,
    trainer,
)
from tests.support.chart import load_all
from tests.support.live import ROOT

RESTART = {"memslope.io/action": "restart"}
LEVELS_OFF = "import time; kept = [(b'x' * 2**18, time.sleep(0.2)) for _ in range(200)]; time.sleep(600)"
EXITS_WITH_0 = """
import runpy, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
sys.argv[1:] = 1, 600
runpy.run_path("/job/trainer.py")
"""


def leaker(name, annotations=RESTART, retries=2, **container):
    made = job(
        name,
        trainer(**{"rate": 1, "memory": "190Mi"} | container),
        annotations=annotations,
        terminationGracePeriodSeconds=5,
    )
    made["spec"]["backoffLimit"] = retries
    return made


def resumable():
    """The example, made quick."""
    example, claim = load_all((ROOT / "examples/restart/job.yaml").read_text())
    template = example["spec"]["template"]
    template["metadata"]["labels"]["case"], template["spec"]["terminationGracePeriodSeconds"] = "resumable", 5
    [container] = template["spec"]["containers"]
    container["image"], container["command"][-2:], container["resources"]["limits"]["memory"] = (
        PYTHON_IMAGE,
        ["1700", "100"],
        "168Mi",
    )
    return example, claim, config_map("resumable", data={"train.py": (ROOT / "examples/restart/train.py").read_text()})


@pytest.fixture(scope="module")
def spaces(cluster, namespaces, prometheus):
    ml, careless, outside = (
        namespaces(name, **{"memslope.io/inject": "true"}) for name in ("restarts", "careless", "outside")
    )
    cluster.kubectl("annotate", "namespace", careless.name, "memslope.io/action=restart")
    address = cluster.get("pod/prometheus")["status"]["podIP"]
    settings = {
        "enabled": True,
        "prometheusUrl": f"http://{address}:9090",
        "interval": 1,
        "namespaces": [ml.name, careless.name],
    }
    settings["restart"] = {"enabled": True, "minLeakAge": "10s", "horizon": "70s"}
    cluster.install(agent={"sustain": "10s"}, controller=settings)
    cluster.kubectl("rollout", "status", "-n", HOME, f"deployment/{HOME}-controller", "--timeout=180s")
    if THROWAWAY:
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": f"/var/lib/checkpoints-{os.getpid()}"},
        }
        cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": f"{HOME}-{os.getpid()}", "labels": OURS},
                "spec": volume,
            }
        )
    bare = leaker("bare")["spec"]["template"]
    ml.kubectl("create", "pdb", "hold", "--selector=case=budgeted", "--min-available=1")
    ml.apply(
        *resumable(),
        *dying_jobs(),
        config_map("image-env", data={"PYTHONPATH": "/job"}),
        job("steady", annotations=RESTART),
        job("levels-off", trainer(command=["python", "-c", LEVELS_OFF])),
        leaker("did-not-ask", annotations={}, retries=0),
        leaker(
            "probed",
            annotations={"memslope.io/probe": "true"},
            memory="512Mi",
            # Admission cannot see this PYTHONPATH, as it cannot an image's. Without it, the job finds no module.
            envFrom=[{"configMapRef": {"name": "image-env"}}],
            command=["python", "-m", "trainer", "1", "900"],
        ),
        leaker("last-retry", retries=0),
        leaker("budgeted"),
        leaker("sudden", annotations={"memslope.io/sustain": "10m"}, retries=0, rate=3),
        {"apiVersion": "v1", "kind": "Pod", **bare, "metadata": bare["metadata"] | {"name": "bare"}},
    )
    careless.apply(leaker("exits-with-0", annotations={}, command=["python", "-c", EXITS_WITH_0]))
    return ml, careless, outside


@pytest.fixture
def ml(spaces):
    return spaces[0]


def events(namespace, reason, kind="Pod"):
    found = namespace.get("events", f"--field-selector=reason={reason},involvedObject.kind={kind}")["items"]
    return {
        re.sub(r"-\w{5}$", "", event["involvedObject"]["name"])
        if kind == "Pod"
        else event["involvedObject"]["name"]: event
        for event in found
    }


def note(namespace, case, name):
    return namespace.pod(case)["metadata"].get("annotations", {}).get(f"memslope.io/{name}", "")


def test_a_leaking_pod_is_labelled_and_listed(ml):
    summary = eventually(lambda: note(ml, "did-not-ask", "summary"))
    assert re.fullmatch(
        r"host memory \+.* since .* UTC, limit of 190 MiB at about .*; "
        r"fastest in trainer.py rank 3 \(pid \d+\), container trainer",
        summary,
    )
    assert ml.pod("did-not-ask")["metadata"]["labels"]["memslope.io/leaking"] == "true"
    assert int(note(ml, "did-not-ask", "rate")) == pytest.approx(2**20, rel=0.3)
    assert eventually(lambda: events(ml, "MemoryLeak", "Job")["did-not-ask"])["type"] == "Warning"
    assert re.search(r"\nJob/did-not-ask +1 .* host .* trainer.py rank 3 ", plugin("-n", ml.name).stdout)
    assert eventually(lambda: json.loads(plugin("-n", ml.name, "-ojson").stdout)["controller"]["state"] == "ok")


@pytest.mark.parametrize(
    ("case", "words"),
    [("bare", "no-owner: "), ("last-retry", "Raise backoffLimit to 1"), ("budgeted", "disruption-budget: ")],
)
def test_a_refusal_is_told(ml, case, words):
    def told():
        listed = ml.get("events", "--field-selector=reason=RestartRefused")["items"]
        return {
            e["involvedObject"]["kind"] for e in listed if words in e["message"] and "Finding: host" in e["message"]
        }

    assert eventually(lambda: told() == ({"Pod"} if case == "bare" else {"Pod", "Job"}))


def test_the_probe_names_the_cause_on_the_pod(ml):
    assert eventually(lambda: note(ml, "probed", "cause")) == "retained-objects"
    assert eventually(lambda: note(ml, "probed", "location")).endswith(":32")
    assert note(ml, "probed", "evidence").endswith(":32 keeps bytes objects, held by `kept`")
    assert note(ml, "probed", "holder") == "kept"
    assert note(ml, "probed", "risk") == "warning"
    assert "/h (retained-objects) since" in note(ml, "probed", "summary")
    assert "Next:         Reset `kept`" in plugin("-n", ml.name, ml.pod("probed")["metadata"]["name"]).stdout


def test_a_job_that_exits_with_0_is_reported_and_halts_its_namespace(spaces, prometheus):
    careless = spaces[1]
    assert eventually(lambda: events(careless, "CompletedOnEviction", "Job")["exits-with-0"])["type"] == "Warning"
    assert careless.get("job/exits-with-0")["status"]["succeeded"] == 1
    assert prometheus.one("memslope_controller_halted")[0]["pod_namespace"] == careless.name


def test_a_pod_that_died_before_any_verdict_is_explained(ml):
    eventually(lambda: "sudden" in events(ml, "OOMKilledAfterGrowth"))
    assert "was OOM-killed after growing: host memory +" in ml.kubectl("describe", "pod", "-lcase=sudden").stdout


@pytest.mark.parametrize(
    ("case", "pattern", "phase"),
    [("too-small", "too-small", "Failed"), ("spike", "spike", "Failed"), ("worker", "spike", "Running")],
)
def test_a_death_without_a_leak_reaches_the_pod_and_the_metrics(ml, prometheus, case, pattern, phase):
    words = rf"dies.py \(rank 3, pid \d+\) in container trainer was OOM-killed \({pattern}\)\. \w"
    assert re.search(words, eventually(lambda: events(ml, "DiedOfMemory", "Job")[case])["message"])
    assert re.search(words, note(ml, case, "death"))
    name = ml.wait_for(case, phase)["metadata"]["name"]
    assert f"  Pattern:    {pattern}\n" in plugin("-n", ml.name, name).stdout
    assert re.search(rf"Job/{case} +1 .* oom-kill +{pattern} +dies.py rank 3 +{name}\n", plugin("-n", ml.name).stdout)
    of_pod = f'job="memslope-controller",namespace="{ml.name}",pod="{name}",workload="{case}"'
    labels, _ = prometheus.one(f"memslope_container_death_timestamp_seconds{{{of_pod}}}")
    assert (labels["pattern"], labels["certain"], labels["process"]) == (pattern, "true", "dies.py")


def test_the_marks_go_when_the_leak_stops(ml):
    eventually(lambda: "levels-off" in events(ml, "MemoryLeakEnded"))
    metadata = ml.pod("levels-off")["metadata"]
    assert [key for key in (*metadata["labels"], *metadata.get("annotations", ())) if "memslope" in key] == [
        "memslope.io/sidecar"
    ]


def test_the_example_is_evicted_resumes_and_completes(ml):
    assert "left." in eventually(lambda: events(ml, "EvictedBeforeOOM", "Job")["resumable"])["message"]
    ml.kubectl("wait", "--for=condition=Complete", "job/resumable", "--timeout=240s")
    [pod] = ml.get("pods", "-lcase=resumable")["items"]
    log = ml.kubectl("logs", pod["metadata"]["name"], "-c", "trainer").stdout
    assert int(re.fullmatch(r"starting at step (\d+)\nfinished at step 1700\n", log)[1]) > 100
    assert ("failed" in ml.get("job/resumable")["status"], "resumable" in events(ml, "ReplacedAfterEviction")) == (
        False,
        True,
    )


@pytest.mark.parametrize("case", ["did-not-ask", "bare", "last-retry"])
def test_the_others_are_left_to_die_and_keep_their_marks(ml, case):
    eventually(lambda: note(ml, case, "summary").startswith("OOM-killed at "))
    pod = ml.pod(case)
    assert (
        status(pod, "trainer")["state"]["terminated"]["reason"],
        pod["metadata"]["labels"]["memslope.io/leaking"],
    ) == ("OOMKilled", "true")
    assert "State:        oom-killed" in plugin("-n", ml.name, pod["metadata"]["name"]).stdout
    assert "was OOM-killed (leak). " in eventually(lambda: note(ml, case, "death"))


def test_a_plain_sigkill_and_an_eviction_are_no_deaths(ml):
    assert status(ml.wait_for("kill-9", "Failed"), "trainer")["state"]["terminated"]["exitCode"] == 137
    assert json.loads(plugin("-n", ml.name, ml.pod("kill-9")["metadata"]["name"], "-ojson").stdout)["deaths"] == []
    assert not {"kill-9", "resumable", "steady"} & events(ml, "DiedOfMemory").keys()


def test_nothing_else_was_evicted(ml, prometheus):
    eventually(lambda: "budgeted" in events(ml, "OOMKilledAfterGrowth"))
    assert list(events(ml, "EvictedBeforeOOM")) == ["resumable"]
    assert (ml.pod("steady")["status"]["phase"], note(ml, "steady", "summary")) == ("Running", "")
    assert prometheus.value('sum(memslope_controller_actions_total{action="evicted"})') == 2
    assert prometheus.value("sum(memslope_controller_leader)") == 1
    assert prometheus.value("sum(memslope_controller_errors_total)") == 0


def test_its_rights_end_at_its_namespaces_and_its_memory_outlasts_an_upgrade(cluster, spaces):
    def may_evict(namespace):
        account = f"--as=system:serviceaccount:{HOME}:{HOME}-controller"
        return "pods/eviction" in namespace.kubectl("auth", "can-i", "--list", account).stdout

    assert list(map(may_evict, spaces)) == [True, True, False]
    before = cluster.get(f"configmap/{HOME}-controller")
    cluster.install(
        wait=False,
        agent={"sustain": "10s"},
        controller={"enabled": True, "prometheusUrl": "http://127.0.0.1:1", "replicas": 0},
    )
    after = cluster.get(f"configmap/{HOME}-controller")
    assert (after["data"], after["metadata"]["annotations"]) == (before["data"], before["metadata"]["annotations"])
    assert eventually(lambda: not may_evict(spaces[0]))
