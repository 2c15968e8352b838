"""A second GPU vendor is one file."""

import pytest

from memslope.collectors.gpu import registry, vendors
from memslope.collectors.gpu.vendors import nvidia
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.kube.pods import requested_gpu_backend
from tests.support.fake_proc import GIB, reading
from tests.support.pods import container, injected, pod, sidecar, variables

ACME = """
import os, re
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuBackend, GpuReader, GpuState
from memslope.model.samples import Attribution

DEVICE = Device("0", "ACME-1", "Anvil", DeviceMemory(8 << 30, 3 << 30, 5 << 30), [(10, 2 << 30)])
BACKEND = GpuBackend(
    source="acme",
    is_installed=lambda: "ACME_INSTALLED" in os.environ,
    open_reader=lambda on_change, grant: GpuReader(GpuState((DEVICE,))),
    attribution=lambda procfs, host_pids: Attribution.EXACT,
    attribution_fix="",
    compute_nodes=("/dev/acme",),
    device_node=re.compile(r"acme(\\d+)"),
    grant_variable=b"ACME_DEVICES",
    uuid_prefixes=("ACME-",),
    resource_pattern=re.compile(r"acme\\.example/gpu"),
    sidecar_variables={"ACME_DEVICES": "all"},
)
"""


@pytest.fixture(autouse=True)
def _second_vendor(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text(ACME)
    monkeypatch.setattr(vendors, "__path__", [*vendors.__path__, str(tmp_path)])
    # This machine may have a real one.
    monkeypatch.setattr(nvidia, "BACKEND", nvidia.BACKEND._replace(is_installed=lambda: False))
    registry.all_backends.cache_clear()
    yield
    registry.all_backends.cache_clear()


def test_an_installed_vendor_is_measured(proc, monkeypatch):
    monkeypatch.setenv("ACME_INSTALLED", "1")
    proc.add(10, "python", "train.py")
    platform = Platform(proc.procfs)
    sampler = Sampler(platform, Target(), platform.gpu_backend.open_reader(print, None), SamplerSettings(1))
    sample = sampler.take()
    sampler.close()
    assert sampler.sources == ("procfs", "cgroup", "acme")
    assert reading(sample, scope="process", resource="gpu", pid=10).bytes == 2 * GIB
    assert reading(sample, scope="device", name="Anvil").limit == 8 * GIB


def test_without_any_driver_the_source_stays_nvml(proc):
    assert Platform(proc.procfs).gpu_backend.source == "nvml"


def test_a_pod_can_ask_for_its_gpus():
    asked = [
        bool(requested_gpu_backend({"resources": {"limits": {name: 1}}}))
        for name in ("acme.example/gpu", "acme.example/nic")
    ]
    assert asked == [True, False]
    patched = injected(pod(container(resources={"limits": {"acme.example/gpu": 1}})))
    assert variables(sidecar(patched)).keys() & {"ACME_DEVICES", "NVIDIA_VISIBLE_DEVICES"} == {"ACME_DEVICES"}
