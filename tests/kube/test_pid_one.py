"""Which pods go without the sidecar because they rely on PID 1."""

import pytest

from memslope.kube.injection.patch import inject
from tests.support.pods import SETTINGS, container, injected, pod, sidecar

ARGO = {"workflows.argoproj.io/workflow": "train"}


def pre_stop(*command):
    return container(lifecycle={"preStop": {"exec": {"command": list(command)}}})


@pytest.mark.parametrize("labels", [ARGO, ARGO | {"memslope.io/inject": "true"}])
@pytest.mark.parametrize("spec", [{}, {"shareProcessNamespace": False}])
def test_an_argo_step_is_left_to_the_node_agent(labels, spec):
    injection = inject(pod(container("wait"), container("main"), metadata={"labels": labels}, **spec), SETTINGS)
    assert (injection.patch, injection.skip_code) == ((), "argo")
    assert "node agent" in injection.skip_reason


@pytest.mark.parametrize("field", ["shareProcessNamespace", "hostPID"])
def test_a_pod_without_a_pid_1_of_its_own_loses_nothing(field):
    assert sidecar(injected(pod(pre_stop("kill", "1"), metadata={"labels": ARGO}, **{field: True})))


@pytest.mark.parametrize(
    "script",
    [
        "kill 1",
        "sleep 5; kill -TERM 1",
        "/bin/kill -s SIGUSR1 1 && sleep 30",
        "kill -1 1",
        "kill -9 -- 1 2>/dev/null",
        'kill "$pid" "1"',
        "while kill -0 1; do sleep 1; done",
        "if [ -f /done ]; then sudo kill \\\n 1; fi",
        "trap 'kill 1' EXIT",
        "test -f /ok || { kill 1; }",
        "pkill -TERM -P 1",
        "ps -p 1 -o comm= | grep python",
        "echo stopping >/proc/1/fd/1",
        "test -d /proc/1",
        "python -c 'import os; os.kill(1, 15)'",
    ],
)
def test_a_script_that_uses_pid_1(script):
    injection = inject(pod(pre_stop("/bin/bash", "-ec", script)), SETTINGS)
    assert (injection.patch, injection.skip_code) == ((), "pid-1")
    assert "preStop hook of trainer" in injection.skip_reason


@pytest.mark.parametrize(
    "script",
    [
        "kill -1 $pid",
        "kill %1",
        "kill $1",
        "kill -s 1 ${pid}",
        "kill -n 1 100",
        "kill $pid 1>/dev/null 2>&1",
        "kill $pid; sleep 1",
        "kill $pid\nexit 1",
        "kill $(pgrep python | head -n 1)",
        "pkill -1 nginx",
        "echo 'about to kill 1 worker'",
        "python train.py --on-error kill 1",
        "sleep 5  # and then; kill 1, or read /proc/1/status",
        "cat /proc/12/status /proc/$1/status /host/proc/1/mounts ${ROOT}/proc/1/mounts",
        "cp -r /init /data && /init.sh && /app/init",
        "systemd --user",
    ],
)
def test_a_script_that_only_looks_like_it(script):
    assert sidecar(injected(pod(pre_stop("sh", "-c", script) | {"command": ["sh", "-c"], "args": [script]})))


@pytest.mark.parametrize(
    "original",
    [
        pod(container(command=["/init"])),
        pod(container(args=["/usr/sbin/init"])),
        pod(container(command=["/lib/systemd/systemd", "--system"])),
        pod(container(command=["sh", "-c", "prepare && exec /init"])),
        pod(container(env=[{"name": "S6_KEEP_ENV", "value": "1"}])),
        pod(container(env=[{"name": "LOG", "value": "/proc/1/fd/1"}])),
        pod(container(), container("helper", livenessProbe={"exec": {"command": ["kill", "-0", "1"]}})),
        pod(initContainers=[container("proxy", restartPolicy="Always", command=["/init"])]),
        pod(initContainers=[container("fetch", command=["sh", "-c", "fetch || kill 1"])]),
        pod(metadata={"labels": {"notebook-name": "mine"}}),
    ],
)
def test_the_other_signs(original):
    injection = inject(original, SETTINGS)
    assert (injection.patch, injection.skip_code) == ((), "pid-1")


@pytest.mark.parametrize(
    "original",
    [
        pod(container(args=["--weights", "/init"])),
        pod(container(command=["tini", "--", "python", "train.py"])),
        pod(initContainers=[container("fetch", command=["/init"])]),
        pod(container(), pre_stop("pilot-agent", "request", "POST", "drain") | {"name": "istio-proxy"}),
        pod(pre_stop("/bin/sh", "-c", "ray stop")),
    ],
)
def test_pods_that_need_no_pid_1(original):
    assert sidecar(injected(original))
