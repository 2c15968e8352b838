"""Injection names a RuntimeClass only where that shows no container more GPUs."""

import pytest

from memslope.kube.injection.patch import inject
from tests.support.pods import GPU, SETTINGS, container, injected, pod, sidecar, variables

TRAINER = container(resources=GPU)


def sees(*values, name="helper", **fields):
    return container(name, env=[{"name": "NVIDIA_VISIBLE_DEVICES", **value} for value in values], **fields)


@pytest.mark.parametrize(
    "original",
    [
        pod(TRAINER, container("helper")),
        pod(TRAINER, initContainers=[container("helper")]),
        pod(TRAINER, initContainers=[container("helper", restartPolicy="Always")]),
        pod(TRAINER, container("helper", resources={"limits": {"nvidia.com/gpu": 0}})),
        pod(TRAINER, sees({"value": "void"}, {"value": "all"})),
        pod(TRAINER, sees({"valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}})),
        pod(sees({"value": "all"}, resources=GPU)),
    ],
)
def test_the_gpus_are_left_to_the_node_agent_if_a_container_could_see_more(original):
    patched = injected(original, runtime_class="nvidia")
    assert "runtimeClassName" not in patched["spec"]
    assert patched["spec"]["containers"] == original["spec"]["containers"]
    found = variables(sidecar(patched))
    assert (found["MEMSLOPE_GPU_ACCESS"], found.get("NVIDIA_VISIBLE_DEVICES")) == ("node", None)
    [warning] = inject(original, SETTINGS._replace(runtime_class="nvidia")).warnings
    assert "left to the node agent, as RuntimeClass nvidia could show helper every GPU" in warning


@pytest.mark.parametrize(
    "original",
    [
        pod(TRAINER, container("second", resources=GPU)),
        pod(TRAINER, sees({"value": "void"}), initContainers=[sees({"value": "none"}, name="fetch")]),
        pod(TRAINER, sees({})),
        pod(TRAINER | {"command": ["python"]}, metadata={"annotations": {"memslope.io/probe": "true"}}),
    ],
)
def test_it_is_named_where_that_is_safe_and_stays_at_a_second_call(original):
    patched = injected(original, runtime_class="nvidia")
    assert patched["spec"]["runtimeClassName"] == "nvidia"
    assert variables(sidecar(patched))["MEMSLOPE_GPU_ACCESS"] == "toolkit"
    assert injected(patched, runtime_class="nvidia") == patched


@pytest.mark.parametrize(("stated", "kept"), [({}, None), ({"runtimeClassName": "nvidia"}, "nvidia")])
def test_it_is_taken_back_when_a_later_webhook_adds_a_container_unless_it_is_the_pods_own(stated, kept):
    patched = injected(pod(TRAINER, **stated), runtime_class="nvidia")
    patched["spec"]["containers"].append(container("late"))
    assert injected(patched, runtime_class="nvidia")["spec"]["runtimeClassName"] == kept
