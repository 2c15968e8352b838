"""Accelerators that memslope does not read, by their Kubernetes resource and by their device nodes."""

import pytest

from memslope.collectors.gpu import unsupported
from memslope.collectors.gpu.registry import all_backends
from memslope.collectors.gpu.unsupported import find_device
from memslope.kube.pods import unsupported_accelerator
from tests.support.pods import container, injected, pod, sidecar, variables


@pytest.mark.parametrize(
    "resource",
    [
        *("amd.com/gpu", "amd.com/cpx_nps4", "gpu.intel.com/i915", "gpu.intel.com/xe", "habana.ai/gaudi"),
        *("google.com/tpu", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "huawei.com/Ascend910"),
        *("cambricon.com/mlu370", "hygon.com/dcunum", "new-vendor.example/gpu"),
    ],
)
def test_the_sidecar_is_told_in_a_way_that_an_older_one_ignores(resource):
    found = variables(sidecar(injected(pod(container("first"), container(resources={"limits": {resource: "1"}})))))
    assert (found["MEMSLOPE_UNSUPPORTED_GPU"], found["MEMSLOPE_GPU_ACCESS"]) == (resource, "none")
    assert found["MEMSLOPE_CONTAINER"] == "trainer"


@pytest.mark.parametrize(
    "limits",
    [
        {"cpu": 1, "hugepages-2Mi": "1Gi", "amd.com/gpu": 0},
        {"amd.com/nic": 1, "rdma/gpu_fabric": 1, "vpc.amazonaws.com/efa": 1, "example.com/input": 1},
        {"nvidia.com/gpu": 1},
        {"nvidia.com/gpu": 1, "amd.com/gpu": 1},
    ],
)
def test_other_resources_and_pods_with_a_supported_gpu(limits):
    assert unsupported_accelerator(pod(container(resources={"limits": limits}))["spec"]) is None


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (["null", "kfd", "dri/renderD130"], "an AMD GPU"),
        (["accel/accel0"], "an accelerator in /dev/accel"),
        (["neuron0"], "an AWS Neuron device"),
        (["dri/renderD129"], "an Intel GPU"),
        (["dri/renderD128", "dri/renderD130", "dri/renderD131"], None),
        (["kfd", "nvidia0"], None),
        ([], None),
    ],
)
def test_device_nodes(proc, tmp_path, nodes, expected):
    cards = {128: ("0000:00:02.0", "0x8086"), 129: ("0000:03:00.0", "0x8086"), 130: ("0000:04:00.0", "0x10de")}
    for number, (slot, vendor) in cards.items():
        proc.write(tmp_path / "sys/devices" / slot / "vendor", f"{vendor}\n")
        (drm := tmp_path / f"sys/class/drm/renderD{number}").mkdir(parents=True)
        (drm / "device").symlink_to(tmp_path / "sys/devices" / slot)
    for node in nodes:
        proc.write(tmp_path / "job/dev" / node, "")
    assert find_device(all_backends()[0], [str(tmp_path / "job")], str(tmp_path / "sys")) == expected


@pytest.mark.parametrize(("link", "found"), [("root", "an AMD GPU"), ("root/dev", None), ("root/dev/dri", None)])
def test_only_the_link_to_the_root_is_followed(proc, tmp_path, link, found):
    for node in "kfd", "dri/kfd", "dev/kfd":
        proc.write(tmp_path / "outside" / node, "")
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "outside")
    assert find_device(all_backends()[0], [str(tmp_path / "root")]) == found


def test_a_huge_directory_is_read_only_in_part(proc, tmp_path, monkeypatch):
    for number in range(20):
        proc.write(tmp_path / f"job/dev/dri/renderD{number}", "")
    looked_at = []
    monkeypatch.setattr(unsupported, "_MAX_ENTRIES", 5)
    monkeypatch.setattr(unsupported, "_is_intel_card", looked_at.append)
    find_device(all_backends()[0], [str(tmp_path / "job")])
    assert len(looked_at) == 5
