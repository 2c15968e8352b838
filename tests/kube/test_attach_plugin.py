"""`kubectl memslope --attach` and `--report`, as far as they need no kubelet."""

import pytest

from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.attach.watch import Watched
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.api import ApiError, from_kubeconfig
from memslope.kube.attach.container import print_result
from memslope.kube.attach.image import find_image
from memslope.kube.attach.messages import Request, Result
from memslope.kube.attach.plugin import PodAttachment
from memslope.kube.attach.spec import build_container, first_rights
from memslope.kube.sidecar_history import analyze_history
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Sample
from memslope.reports.phrases import STABLE_BUT_BLIND, headline
from tests.support.chart import render
from tests.support.fake_kube_api import FakeKubeApi, failure
from tests.support.findings import GIB, process, total
from tests.support.live import ROOT, memslope
from tests.support.pods import container, pod

CHART = {"labels": {"app.kubernetes.io/name": "memslope"}}
RUNNING = {"running": {"startedAt": "2026-03-01T00:00:00Z"}}


@pytest.fixture
def server(tmp_path):
    server = FakeKubeApi(tmp_path)
    yield server
    server.close()


@pytest.fixture
def api(server):
    return from_kubeconfig(str(server.kubeconfig), None, ()).api


def running(server, namespace, *containers, metadata=(), **spec):
    manifest = pod(*containers, metadata={"name": "p", **dict(metadata)}, **spec)
    statuses = [{"name": each["name"], "state": RUNNING} for each in manifest["spec"]["containers"]]
    return server.create("pods", namespace, manifest | {"status": {"phase": "Running", "containerStatuses": statuses}})


def test_the_image_is_the_releases_and_never_that_of_a_pod_with_its_labels(server, api):
    job = running(server, "ml", initContainers=[container("memslope", image="old")])
    running(server, "memslope", container(image="impostor"), metadata=CHART)
    server.intercept = lambda call: call.method == "POST" and failure(403, "forbidden")
    assert find_image(api, job)["image"] == "old"
    [binding] = [
        o for o in render(values={"image": {"repository": "current", "tag": "2"}}) if o["kind"] == "ClusterRoleBinding"
    ]
    server.create("clusterrolebindings", None, binding)
    assert find_image(api, job) == {"image": "current:2", "imagePullPolicy": "IfNotPresent"}


def test_a_user_who_sees_only_their_namespace_gets_the_image_from_a_dry_run(server, api):
    def intercept(call):
        if call.query.get("dryRun"):
            return 201, pod(initContainers=[container("memslope", image="injected")])
        return failure(403, "forbidden")

    job, server.intercept = running(server, "ml"), intercept
    assert find_image(api, job)["image"] == "injected"


def context_for(watched, **status):
    manifest = pod(watched, metadata={"uid": "u"}) | {"status": {"containerStatuses": [{"name": "trainer", **status}]}}
    return build_container(manifest, watched, {"image": "m"}, first_rights(manifest, watched), 60, [])[
        "securityContext"
    ]


def test_the_user_that_the_runtime_reports_is_taken():
    context = context_for(container(), user={"linux": {"uid": 7, "gid": 8}})
    assert (context["runAsUser"], context["runAsGroup"], context["capabilities"]) == (7, 8, {"drop": ["ALL"]})


def test_only_a_privileged_job_gets_ptrace_from_the_start():
    assert context_for(container(securityContext={"capabilities": {"add": ["IPC_LOCK"]}}))["capabilities"] == {
        "add": ["IPC_LOCK"]
    }
    context = context_for(container(securityContext={"privileged": True}))
    assert ("SYS_PTRACE" in context["capabilities"]["add"], "privileged" in context) == (True, False)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("memslope: No such command 'attach'.\n", "a memslope without `attach`"),
        ("", "ended without a result"),
        ('memslope-result: {"version": 2}\n', "another version"),
        ('memslope-result: {"version": 1}\n', "incomplete"),
        ('memslope-result: {"version": 1, "summary": 7}\n', "damaged"),
        (Result(refusal="it is stopped").encode() + "\n", "it is stopped"),
    ],
)
def test_a_container_that_gives_no_findings_is_explained_and_not_tried_again(server, api, log, message):
    def intercept(call):
        if call.path.endswith("/ephemeralcontainers"):
            ended = {
                "name": call.body["spec"]["ephemeralContainers"][0]["name"],
                "state": {"terminated": {"reason": "Error"}},
            }
            return 200, server.patch("pods", "ml", "p", {"status": {"ephemeralContainerStatuses": [ended]}})
        return (200, log.encode()) if call.path.endswith("/log") else None

    job, server.intercept = running(server, "ml"), intercept
    with pytest.raises(ApiError, match=message):
        PodAttachment(api, job, None, "image").run(60, [])
    assert len([call for call in server.calls if call.method == "PATCH"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--attach"], "--attach needs a POD"),
        (["p", "--duration=5m"], "--duration needs --attach"),
        (["p", "--attach", "-c", "nope"], "no container nope, only trainer"),
        (["p", "--report=r.html"], "no sidecar. Add --attach"),
    ],
)
def test_wrong_usage_changes_nothing(server, tmp_path, arguments, message):
    running(server, "memslope")
    done = memslope("status", f"--kubeconfig={server.kubeconfig}", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert {call.method for call in server.calls} <= {"GET"}


def level(issues=(), listener=lambda *_: None):
    analyzer = Analyzer(20, will_finish=True)
    for time in range(100):
        sample = Sample(time, [total(GIB), process(7, GIB)], issues)
        listener(sample, analyzer.add(sample))
    return analyzer


def test_a_pod_whose_gpus_went_unseen_is_not_plainly_stable(capfd):
    print_result(Request("u", "trainer", has_gpus=True), Watched(level().finish_brief_look(), "watched it", None))
    assert STABLE_BUT_BLIND in Result.parse(capfd.readouterr().out.splitlines()[0]).summary[0][0]


def test_a_sidecars_report_says_where_it_was_blind(tmp_path):
    store = StateStore(str(tmp_path), Settings(SamplerSettings(interval=1), sustain=20))
    level((SourceIssue("nvml", Reason.NO_ACCESS, Severity.FAILING, "No GPU."),), store)
    store.close()
    findings = analyze_history([path.read_text() for path in tmp_path.iterdir()] + ["damaged"])
    assert headline(findings) == STABLE_BUT_BLIND
    assert [note.partition(",")[0] for note in findings.notes] == ["a part of the history is left out"]


def test_the_history_of_a_released_sidecar_gives_its_leak_and_says_what_it_lacks():
    findings = analyze_history(path.read_text() for path in sorted(ROOT.glob("tests/compatibility/golden/state/*")))
    assert findings.verdict == "leaking"
    assert "keeps no record of what it cannot see" in findings.notes[0]
