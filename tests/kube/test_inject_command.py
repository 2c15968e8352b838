import json

import pytest
from click.testing import CliRunner

from memslope.cli.inject import inject
from tests.support.chart import load_all
from tests.support.live import ROOT, memslope
from tests.support.pods import GPU, container, pod, sidecar, variables

TEMPLATE = {"spec": {"containers": [container()]}}
JOB = {"template": TEMPLATE}
EXAMPLE = (ROOT / "examples/kubernetes/leaky-job.yaml").read_text()


def run(content, *options):
    return CliRunner().invoke(inject, ["-", "--image=registry.example/memslope:1", *options], input=content)


def rewritten(content):
    result = run(content)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def count_sidecars(node):
    if isinstance(node, dict):
        return (node.get("name") == "memslope" and "image" in node) + sum(map(count_sidecars, node.values()))
    return sum(map(count_sidecars, node)) if isinstance(node, list) else 0


@pytest.mark.parametrize(
    ("kind", "spec", "sidecars"),
    [
        ("Pod", TEMPLATE["spec"], 1),
        ("Deployment", JOB, 1),
        ("CronJob", {"jobTemplate": {"spec": JOB}}, 1),
        ("JobSet", {"replicatedJobs": [{"template": {"spec": JOB}}, {"template": {"spec": JOB}}]}, 2),
        ("PyTorchJob", {"pytorchReplicaSpecs": {"Master": JOB, "Worker": JOB}}, 2),
        ("RayJob", {"rayClusterSpec": {"headGroupSpec": JOB, "workerGroupSpecs": [JOB]}}, 2),
        ("LeaderWorkerSet", {"leaderWorkerTemplate": {"leaderTemplate": TEMPLATE, "workerTemplate": TEMPLATE}}, 2),
        (
            "Job",
            {"tasks": [JOB, {"template": TEMPLATE | {"metadata": {"labels": {"memslope.io/inject": "false"}}}}]},
            1,
        ),
        ("ClusterPolicy", {"rules": [{"validate": {"pattern": {"spec": JOB}}}]}, 0),
        ("Prometheus", TEMPLATE["spec"], 0),
    ],
)
def test_kinds(kind, spec, sidecars):
    manifest = {"kind": kind, "metadata": {"name": "a"}, "spec": spec}
    for wrapped in manifest, {"kind": "List", "items": [manifest]}:
        assert count_sidecars(json.loads(run(json.dumps(wrapped)).stdout)) == sidecars


def test_an_objects_own_label_opts_its_templates_out():
    manifest = {"kind": "Job", "metadata": {"labels": {"memslope.io/inject": "false"}}, "spec": JOB}
    assert json.loads(run(json.dumps(manifest)).stdout) == manifest


def test_another_image_is_not_put_in_silently():
    assert "it keeps its sidecar of registry.example/memslope:1" in run(rewritten(EXAMPLE), "--image=other").stderr


def test_all_else_stays_as_it_was_written():
    other = "kind:   ConfigMap   # odd\ndata: {mode: 0644, 'on': yes}\nscript: |\n  ---\n  x\n"
    text = rewritten(f"---\n{other}--- # the job\n{EXAMPLE}---\n")
    assert text.startswith(f"---\n{other}--- # the job\n")
    assert text.endswith("\n---\n")
    remaining = iter(text.splitlines())
    assert [line for line in EXAMPLE.splitlines() if line not in remaining] == []
    assert rewritten(text) == text


def test_yaml_1_1_keeps_its_meaning():
    text = """kind: Pod
spec:
  hostPID: yes
  containers:
  - {name: "no", image: x, securityContext: {runAsNonRoot: on, runAsUser: 01750}}
  - {name: "1e3", image: x, env: [{name: A, value: "1"}]}
  volumes:
  - {name: v, secret: {defaultMode: 0440}}
"""
    [before], [after] = load_all(text), load_all(rewritten(text))
    assert "shareProcessNamespace" not in after["spec"]
    assert after["spec"]["containers"] == before["spec"]["containers"]
    assert after["spec"]["volumes"][0]["secret"]["defaultMode"] == 0o440
    limits = after["spec"]["volumes"][1]["downwardAPI"]["items"][-2:]
    assert [item["resourceFieldRef"]["containerName"] for item in limits] == ["no", "1e3"]
    assert sidecar(after)["securityContext"].items() >= {"runAsNonRoot": True, "runAsUser": 1000}.items()


@pytest.mark.parametrize("moment", ["2024-01-01T00:00:00.5Z", "2024-13-45"])
def test_a_timestamp_keeps_its_spelling(moment):
    assert f'since: "{moment}"' in rewritten(EXAMPLE.replace("  name: leaky", f"  annotations: {{since: {moment}}}"))


def test_anchors_do_not_carry_the_patch_elsewhere():
    text = """kind: Thing
spec:
  selector: {matchLabels: &labels {app: a}}
  master: &replica
    template:
      metadata: {labels: *labels}
      spec: &spec
        containers: [{name: a, image: a}]
        volumes: &volumes [{name: data}]
  worker: {<<: *replica, replicas: 3}
  evaluator:
    template:
      spec: {<<: *spec, containers: [{name: b, image: b}]}
  launcher:
    template:
      metadata: {labels: {memslope.io/inject: "false"}}
      spec: *spec
  spare: *volumes
"""
    [before], [after] = load_all(text), load_all(rewritten(text))
    for key in "selector", "launcher", "spare":
        assert after["spec"][key] == before["spec"][key]
    for key, watched in ("master", "a"), ("worker", "a"), ("evaluator", "b"):
        template = after["spec"][key]["template"]
        assert variables(sidecar(template))["MEMSLOPE_CONTAINER"] == watched
        assert len(template["spec"]["volumes"]) == 4
    assert after["spec"]["worker"]["replicas"] == 3


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-le", "\n")])
def test_as_windows_saves_it(encoding, newline):
    assert rewritten(EXAMPLE.replace("\n", newline).encode(encoding)) == rewritten(EXAMPLE)


def test_several_json_objects_with_tabs():
    assert rewritten(json.dumps(pod(), indent="\t") * 2).count('"restartPolicy": "Always"') == 2


BOMB = "kind: A\na0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
POD_BOMB = BOMB.replace("kind: A", "kind: Pod\nspec: {containers: []}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it has no manifest"),
        ("kind: A\n---\nkind: B\na: [1\nb: 2\n", "line 5 is not valid YAML"),
        ("kind: A\nkind: B\n", "duplicate key"),
        ("kind: Job\n{{- if .Values.x }}\n", "Render Helm templates first"),
        ("just text\n", "document 1 is not a Kubernetes object"),
        ("kind: Pod\nmetadata: {name: p}\nspec: {containers: [{image: x}]}\n", "Pod p: it is not a valid pod: 'name'"),
        ("kind: Pod\nspec: {containers: [{name: x, resources: {limits: {memory: 1GB}}}]}\n", "'1GB' is not a Kube"),
        (BOMB, "too deep or too large"),
        (POD_BOMB, "too deep or too large"),
        ("kind: A\na: " + "[" * 5000, "not valid YAML"),
        (b"\x00\x01\x81\x8d", "it is not text"),
        ("#" * (8 * 2**20 + 1), "larger than 8.0 MiB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_input_writes_nothing(content, cause):
    result = run(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--sustain=soon", "not a duration"),
        ("--memory-limit=50Mi", "under 64Mi"),
        ("--cpu-request=2", "at most --cpu-limit"),
        ("--image=a b", "not an image"),
        ("--env=A", "NAME=VALUE"),
    ],
)
def test_settings_that_would_break_a_pod(option, cause):
    result = run(EXAMPLE, option)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_it_says_what_may_go_wrong(tmp_path):
    (tmp_path / "all.yaml").write_text(f"{EXAMPLE}---\nkind: Workflow\nmetadata: {{generateName: w-}}\n")
    done = memslope("inject", tmp_path / "all.yaml", "--pull-secret=registry")
    assert (done.returncode, count_sidecars(load_all(done.stdout))) == (0, 1)
    secrets, workflow, image = done.stderr.splitlines()
    assert "Job leaky: with imagePullSecrets of its own" in secrets
    assert "Workflow w-: no sidecar" in workflow
    assert "--image" in image


def test_argo_is_left_to_the_node_agent():
    result = run(json.dumps({"kind": "Workflow", "spec": {"templates": [{"container": container()}]}}))
    assert "Use the node agent" in result.stderr


@pytest.mark.parametrize(
    ("kind", "named", "note"),
    [
        ("Job", True, "unless RuntimeClass nvidia exists"),
        ("MPIJob", True, "unless RuntimeClass nvidia exists"),
        ("RayCluster", False, "left to the node agent"),
    ],
)
def test_a_runtime_class_is_named_only_where_all_containers_are_known(kind, named, note):
    manifest = {"kind": kind, "spec": {"template": {"spec": {"containers": [container(resources=GPU)]}}}}
    result = run(json.dumps(manifest), "--runtime-class=nvidia")
    assert ("runtimeClassName" in json.loads(result.stdout)["spec"]["template"]["spec"]) == named
    assert note in result.stderr
