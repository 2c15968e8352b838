"""The probe in a pod that states no PYTHONPATH. The patched command is run as the kubelet would run it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memslope.collectors.probe.protocol import ProbeConnection, make_request
from memslope.kube.injection.patch import Injection, inject
from memslope.kube.manifests import rewrite
from tests.support.chart import load_all
from tests.support.live import ROOT, wait_for
from tests.support.pods import SETTINGS, container, injected, pod
from tests.support.probed import BOOT, PYTHONS

PROBE = {"annotations": {"memslope.io/probe": "true"}}
SHELLS = [shell for shell in ("sh", "bash", "dash", "ash") if shutil.which(shell)]
ARGS = ["", "two words", "-c", "'\"\\", "$$(RANK)", "$(RANK)", "$HOME", "*", "ü\n"]
# It tells all that it was started with, and then waits for a signal.
JOB = """
import json, os, signal, sys, time
signal.alarm(60)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
try:
    import of_image
except ImportError:
    of_image = None
status = [line for line in open("/proc/self/status") if line.startswith(("SigIgn", "SigBlk"))]
seen = dict(env=dict(os.environ), path=sys.path, flags=str(sys.flags), prefix=sys.prefix, signals=status)
seen.update(argv=open("/proc/self/cmdline").read(), of_image=bool(of_image), pid=os.getpid(), stdin=input())
print(json.dumps(seen), flush=True)
while True:
    time.sleep(0.02)  # A signal that came just before signal.pause() would not end it.
"""


def probed(**fields):
    return injected(pod(container(**fields), metadata=PROBE))["spec"]["containers"][0]


def as_the_kubelet_runs(found, env):
    """`$$` is `$`, and `$(NAME)` a variable if there is one. The probe is in this repository, not in its volume."""

    def expand(match):
        return env.get(match[1], match[0]) if match[1] else "$"

    words = (re.sub(r"\$\$|\$\((\w+)\)", expand, word) for word in (*found["command"], *found.get("args", ())))
    return [word.replace("/memslope/probe/boot", str(BOOT)) for word in words]


@pytest.fixture
def start(tmp_path):
    """start(container, env) gives its process, and what the job in it saw."""
    started = []
    for directory in "image", "job", "work":
        (tmp_path / directory).mkdir()
    (tmp_path / "image/of_image.py").touch()
    (tmp_path / "job/job.py").write_text(JOB)
    for module in "os", "posix", "sys", "warnings", "site", "sitecustomize", "of_image":
        (tmp_path / f"work/{module}.py").write_text("raise SystemExit('imported from the working directory')")

    def run(found, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(as_the_kubelet_runs(found, env), env=env, cwd=tmp_path / "work", **pipes)
        started.append(process)
        print("data", file=process.stdin, flush=True)
        return process, json.loads(process.stdout.readline())

    yield run
    for process in started:
        process.kill()
        process.communicate()


def check_same_job_with_a_probe(start, fields, env):
    _, before = start(container(**fields), env)
    process, after = start(probed(**fields), env)
    assert (after.pop("pid"), after["of_image"]) == (process.pid, bool(env.get("PYTHONPATH")))
    assert after["env"].pop("PYTHONPATH") == f"{BOOT}:{env.get('PYTHONPATH', '')}".rstrip(":")
    del before["pid"]
    before["env"].pop("PYTHONPATH", None)
    if Path(fields["command"][0]).name == "ash":
        after["env"]["SHLVL"] = before["env"]["SHLVL"]  # BusyBox counts a shell that has exec'd.
    assert after == before

    link = ProbeConnection(process.pid)
    link.send(make_request("counters"))
    assert wait_for(link.receive)
    link.close()
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 42


def image_env(tmp_path, python, path):
    env = {"PATH": f"/nowhere:{Path(python).parent}:{os.environ['PATH']}", "RANK": "3", "odd.name": "a=b\n"}
    return env if path is None else env | {"PYTHONPATH": path and f"{tmp_path}/{path}"}


@pytest.mark.parametrize("path", [None, "image"])
@pytest.mark.parametrize("python", PYTHONS)
def test_python_runs_the_same_job_with_a_probe(start, tmp_path, python, path):
    # By its path in one case, and found on the PATH in the other.
    fields = {"command": [python if path else Path(python).name, "-u", f"{tmp_path}/job/job.py"], "args": ARGS}
    check_same_job_with_a_probe(start, fields, image_env(tmp_path, python, path))


@pytest.mark.parametrize("path", [None, "", "image"])
@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_runs_the_same_job_with_a_probe(start, tmp_path, shell, path):
    command = [shutil.which(shell) if path else shell, "-ec"]
    args = [f'exec {sys.executable} {tmp_path}/job/job.py "$0" "$-" "$@"', "name", *ARGS]
    check_same_job_with_a_probe(start, {"command": command, "args": args}, image_env(tmp_path, sys.executable, path))


@pytest.mark.parametrize("program", ["bash", sys.executable])
def test_the_images_start_up_files_run_once(tmp_path, program):
    (tmp_path / "bashrc").write_text("echo once; [[ ! -o posix ]] || echo posix")
    (tmp_path / "sitecustomize.py").write_text("print('once')")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path), "BASH_ENV": f"{tmp_path}/bashrc"}
    env["SHELLOPTS"] = "nounset"
    command = as_the_kubelet_runs(probed(command=[program, "-c", "#"]), env)
    assert subprocess.check_output(command, env=env, text=True) == "once\n"


def test_python_starts_without_the_volume_and_through_a_wrapper(tmp_path):
    wrapper = tmp_path / "python3"
    wrapper.write_text(f'#!/bin/sh\nexec {sys.executable} -O "$@"')
    wrapper.chmod(0o755)
    command = probed(command=["python3", "-c", "raise SystemExit(1 if __debug__ else 7)"])["command"]
    assert subprocess.run(command, env={"PATH": str(tmp_path)}, check=False).returncode == 7


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["python3.12", "train.py"], "envFrom": [{"configMapRef": {"name": "a"}}]},
        {"command": ["$(VENV)/bin/python"], "env": [{"name": "PYTHONPATH", "valueFrom": {"secretKeyRef": {}}}]},
        {"command": ["/bin/ash", "-c"], "args": ["PYTHONPATH=/app${PYTHONPATH:+:${PYTHONPATH}} torchrun train.py"]},
    ],
)
def test_only_a_prefix_and_a_mount_are_added_and_only_once(fields):
    patched = injected(pod(container(**fields), metadata=PROBE))
    [found], own = patched["spec"]["containers"], fields["command"]
    assert (found["command"][0], found["command"][-len(own) :]) == (own[0], own)
    assert len(found["command"]) > len(own)
    assert found == container(**fields) | {key: found[key] for key in ("command", "volumeMounts")}
    assert [entry["name"] for entry in patched["spec"]["initContainers"]] == ["memslope-probe", "memslope"]
    assert inject(patched, SETTINGS) == Injection()


def test_a_stated_path_leaves_the_command_alone():
    assert probed(command=["python"], env=[{"name": "PYTHONPATH", "value": "/app"}])["command"] == ["python"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"args": ["python", "train.py"]}, "sh -c"),
        ({"command": []}, "sh -c"),
        ({"command": ["torchrun", "train.py"]}, "sh -c"),
        ({"command": ["/app/run.sh"]}, "sh -c"),
        ({"command": ["/isaac/python.sh"]}, "sh -c"),
        ({"command": ["sh", "-c", "PYTHONPATH=${PYTHONPATH:-/app} python train.py"]}, "reads $PYTHONPATH"),
        ({"command": ["bash", "-c"], "args": ["PYTHONPATH=$PYTHONPATH:/app python train.py"]}, "reads $PYTHONPATH"),
    ],
)
def test_any_other_container_is_left_alone_and_told_how_to_go_on(fields, words):
    original = pod(container("c" * 63, **fields), metadata=PROBE)
    assert injected(original)["spec"]["containers"] == original["spec"]["containers"]
    [warning] = inject(original, SETTINGS).warnings
    assert words in warning
    assert "image's own PYTHONPATH" in warning
    # The webhook cuts a warning at 256 characters.
    assert f"memslope: {warning}"[:256].endswith("kubectl memslope POD --attach.")


MANIFEST = """\
kind: {kind}
spec:
  template:
    metadata:
      annotations: {{memslope.io/probe: "true"}}
    spec:
      containers:
        - name: trainer
          command: &command
            - python
            - 'train.py'  # the job
        - name: helper
          command: *command
"""


@pytest.mark.parametrize("text", [MANIFEST.format(kind="Job"), json.dumps(load_all(MANIFEST.format(kind="Job"))[0])])
def test_a_manifest_gets_the_prefix_in_the_watched_container_only(text):
    result = rewrite(text, SETTINGS)
    commands = [found["command"] for found in load_all(result.text)[0]["spec"]["template"]["spec"]["containers"]]
    assert commands == [probed(command=["python", "train.py"])["command"], ["python", "train.py"]]
    assert (result.warnings, rewrite(result.text, SETTINGS).text) == ([], result.text)


def test_a_manifest_keeps_the_comments_of_its_command():
    text = MANIFEST.format(kind="Job").replace("&command", "").replace("*command", "[a]")
    assert re.search(r"- 'train.py' +# the job\n", rewrite(text, SETTINGS).text)


def test_a_command_that_an_operator_may_rewrite_gets_no_prefix():
    result = rewrite(MANIFEST.format(kind="RayCluster"), SETTINGS)
    assert "memslope-probe" not in result.text
    assert "may rewrite the command of trainer. Use the webhook." in result.warnings[0]


def test_the_documented_snippet_is_only_the_annotation():
    snippet = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/probe.md").read_text(), re.DOTALL)[1]
    assert load_all(snippet) == [{"metadata": PROBE}]
