"""The sidecar's view of a pod under cgroup v2, on a /proc tree, with the stand-in driver."""

import shutil

import pytest

from memslope.agent.loop import SamplingLoop
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.names import GpuAccess
from memslope.kube.sidecar.platform import PodFacts, SidecarPlatform
from memslope.kube.sidecar.sampler import SidecarSampler
from tests.support.fake_proc import GIB, MIB, OWN_PID, readings, reasons, total
from tests.support.gpus import NOT_SUPPORTED, PROPRIETARY, device, fault, mig, open_module, process
from tests.support.live import wait_for

UID, TRAINER = "0a-1b", 10


def cgroup_of(name, pod=UID):
    """As seen from the sidecar's own cgroup namespace."""
    return f"/..{'' if pod == UID else '/../pod-other'}/cri-containerd-{(name + pod).encode().hex():0<64}.scope"


@pytest.fixture
def pod(proc, tmp_path, driver, monkeypatch):
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    facts = {"uid": UID, "name": "ft-0", "labels": 'job-name="ft"\nother="a\\"b"', "limits/trainer": str(60 * GIB)}
    for name, text in facts.items():
        proc.write(tmp_path / "pod" / name, text)
    proc.set(OWN_PID, cgroup="0::/", mounts=[proc.cgroup_mount(2)])
    proc.add(1, "/usr/bin/pod", cgroup=f"0::{cgroup_of('pause')}")
    samplers = []

    def start(access=GpuAccess.NONE, host_pids=False):
        own, settings = (
            SidecarPlatform(proc.procfs, str(tmp_path / "pod"), host_pids=host_pids),
            SamplerSettings(10),
        )
        assert own.workload(None) == ("Job", "ft")
        samplers.append(
            SidecarSampler(
                own, settings, PodFacts("", "trainer", None, access, False, host_pids, False), SamplingLoop(10)
            )
        )
        return samplers[-1]

    yield start
    for sampler in samplers:
        sampler.interrupt()
        sampler.close()


def add_container(proc, pid, name="trainer", pod=UID, limit="max", nodes=(), **settings):
    path, root = cgroup_of(name, pod), proc.root.parent / f"root-{pid}"
    log = (f"/var/lib/kubelet/pods/{pod}/containers/{name}/3f", "/dev/termination-log", "ext4 /dev/sda rw")
    proc.add(
        pid,
        "python",
        "train.py",
        cgroup=f"0::{path}",
        mounts=[(path, "/cgroup", "cgroup2 cgroup2 rw"), log],
        **settings,
    )
    proc.write(root / "cgroup/memory.stat", f"anon {2 * GIB}\nshmem 0\nfile 0\n")
    proc.write(root / "cgroup/memory.max", str(limit))
    for node in ("nvidiactl", *nodes):
        proc.write(root / "dev" / node, "")
    (proc.root / f"{pid}/root").unlink()
    (proc.root / f"{pid}/root").symlink_to(root)
    return root


def with_gpus(sampler):
    return wait_for(lambda: "starting" not in reasons(sample := sampler.take()) and sample)


def gpus(sample):
    return {reading.subject.gpu: reading.own for reading in readings(sample, scope="device")}


def test_a_containers_cgroup_and_limit(proc, pod):
    add_container(proc, TRAINER, limit=8 * GIB)
    sample = pod().take()
    found = total(sample)
    assert (found.subject.container, found.basis, found.bytes, found.limit) == ("trainer", "cgroup", 2 * GIB, 8 * GIB)
    assert reasons(sample) == {"off"}


@pytest.mark.parametrize(
    ("stated", "own", "expected"),
    [
        (8 * GIB, 8 * GIB, 8 * GIB),
        pytest.param(8 * GIB, GIB, 8 * GIB, id="a LimitRange limits the sidecar"),
        pytest.param(8 * GIB, 12 * GIB, 12 * GIB, id="the pod was resized"),
        pytest.param(8 * GIB, "max", None, id="the cluster dropped the limit"),
        pytest.param(8 * GIB, None, 8 * GIB, id="no cgroup to read"),
        (None, GIB, None),
    ],
)
def test_the_pod_level_limit(proc, pod, tmp_path, stated, own, expected):
    root = tmp_path / "own-root"
    proc.set(OWN_PID, mounts=[("/", "/cgroup", "cgroup2 cgroup2 rw")])
    (proc.root / f"{OWN_PID}/root").unlink()
    (proc.root / f"{OWN_PID}/root").symlink_to(root)
    if own:
        proc.write(root / "cgroup/memory.stat", "anon 0\nshmem 0\nfile 0\n")
        proc.write(root / "cgroup/memory.max", str(own))
    platform = SidecarPlatform(proc.procfs, str(tmp_path / "pod"), host_pids=False, shared_limit=stated)
    assert platform.shared_limit() == expected


def test_without_a_limit_the_room_is_what_the_neighbours_leave(proc, pod):
    add_container(proc, TRAINER)
    found = total(pod().take())
    assert (found.limit, found.limit - found.occupied) == (60 * GIB, 48 * GIB)


def test_the_stated_limit_stands_in_for_the_cgroups(proc, pod, tmp_path):
    shutil.rmtree(add_container(proc, TRAINER, anonymous=100 * MIB) / "cgroup")
    sampler = pod()
    assert total(sampler.take()).limit == 60 * GIB
    proc.write(tmp_path / "pod/limits/trainer", str(GIB))
    found = total(sampler.take())
    assert (found.limit, found.occupied, found.basis) == (GIB, 100 * MIB, "processes")


def test_among_the_nodes_processes_it_takes_its_pods(proc, pod):
    add_container(proc, TRAINER)
    add_container(proc, 20, pod="ff")
    proc.add(30, "kubelet", cgroup="0::/../../../system.slice")
    sampler = pod(host_pids=True)
    assert [reading.subject.pid for reading in readings(sampler.take(), scope="process")] == [TRAINER]


@pytest.mark.parametrize("runtime", [{"comm": "runc:[0:PARENT]"}, {"comm": "3", "forked": True}])
def test_a_container_is_not_named_before_its_runtime_has_made_it(proc, pod, runtime):
    proc.add(TRAINER, "runtime", cgroup=f"0::{cgroup_of('trainer')}", **runtime)
    sampler = pod()
    assert [sampler.take().readings for _ in range(3)] == [[]] * 3
    add_container(proc, TRAINER, comm="crunch.py")
    assert total(sampler.take()).subject.container == "trainer"


def test_a_privileged_container_has_the_whole_tree_mounted(proc, pod):
    root = add_container(proc, TRAINER, limit=8 * GIB)
    own = root / "tree/kubepods.slice/burstable.slice/pod.slice" / cgroup_of("trainer").removeprefix("/../")
    own.parent.mkdir(parents=True)
    (root / "tree/system.slice/a/b").mkdir(parents=True)
    (root / "cgroup").rename(own)
    proc.set(TRAINER, mounts=[("/../../../..", "/tree", "cgroup2 cgroup2 rw")])
    found = total(pod().take())
    assert (found.basis, found.limit) == ("cgroup", 8 * GIB)


def test_a_shared_gpu_that_the_job_is_not_on_is_not_its_own(proc, pod, driver):
    proc.write(proc.root / "driver/nvidia/version", PROPRIETARY)
    driver.act(device(0, 5 * GIB), process(0, 70000, 5 * GIB))
    add_container(proc, TRAINER, env={"NVIDIA_VISIBLE_DEVICES": "GPU-0"}, nodes=["nvidia-uvm"])
    (proc.root / f"{TRAINER}/fd").mkdir()
    assert gpus(with_gpus(pod(GpuAccess.TOOLKIT))) == {"0": False}


@pytest.mark.parametrize(
    "given", [{"env": {"NVIDIA_VISIBLE_DEVICES": "GPU-2"}, "nodes": ["nvidia0"]}, {"nodes": ["nvidia3"]}]
)
def test_it_holds_and_reports_only_the_pods_gpu(proc, pod, driver, given):
    proc.write(proc.root / "driver/nvidia/version", PROPRIETARY)
    busy = [line for index in range(4) for line in (device(index, GIB), process(index, 70000 + index, GIB))]
    driver.act(*busy, fault("fail", "Memory", 1, code=15))
    sampler = pod(GpuAccess.TOOLKIT)
    sampler.take()
    assert driver.clients() == []
    add_container(proc, TRAINER, **given)
    assert gpus(with_gpus(sampler)) == {"2": True}
    wait_for(lambda: sampler.take() and len(driver.clients()) == 2)
    assert reasons(sampler.take()) == {"attribution"}
    scout, keeper = driver.clients()
    assert driver.attached(keeper) == {2}
    assert scout not in sampler._own_pids()


def test_a_driver_that_needs_to_attach_to_all(proc, pod, driver):
    driver.act(device(0, GIB), device(1, GIB), fault("fail", "DetachedHandle", code=NOT_SUPPORTED))
    add_container(proc, TRAINER, env={"NVIDIA_VISIBLE_DEVICES": "GPU-1"})
    sampler = pod(GpuAccess.TOOLKIT)
    wait_for(lambda: sampler.take() and len(driver.clients()) == 3)
    assert list(gpus(sampler.take())) == ["1"]


def test_of_a_partitioned_gpu_only_the_pods_slice(proc, pod, driver):
    driver.act(device(0, 0), device(mig(0, 0), GIB), device(mig(0, 1), GIB))
    add_container(proc, TRAINER, env={"NVIDIA_VISIBLE_DEVICES": "MIG-101"})
    assert list(gpus(with_gpus(pod(GpuAccess.TOOLKIT)))) == ["0/1"]


def test_where_only_the_process_lists_tell(proc, pod, driver):
    proc.write(proc.root / "driver/nvidia/version", open_module("570.86.15"))
    driver.act(device(0, GIB), device(1, GIB), process(1, TRAINER, GIB))
    add_container(proc, TRAINER, env={"NVIDIA_VISIBLE_DEVICES": "all"})
    assert list(gpus(with_gpus(pod(GpuAccess.TOOLKIT)))) == ["1"]


def test_through_a_claim_all_in_sight_are_the_pods(proc, pod, driver):
    driver.act(device(0, GIB), process(0, 70000, GIB))
    add_container(proc, TRAINER)
    assert gpus(with_gpus(pod(GpuAccess.CLAIM))) == {"0": True}


@pytest.mark.parametrize(
    ("access", "lines", "container", "severity"),
    [
        (GpuAccess.TOOLKIT, [], {}, "failing"),
        (GpuAccess.TOOLKIT, [device(0, 0)], {"env": {"NVIDIA_VISIBLE_DEVICES": "GPU-7"}}, "failing"),
        (GpuAccess.CLAIM, [], {"nodes": ["nvidia0"]}, "failing"),
        (GpuAccess.CLAIM, [], {}, "absent"),
    ],
)
def test_gpus_that_cannot_be_reached_are_a_failure(proc, pod, driver, access, lines, container, severity):
    driver.act(*lines)
    add_container(proc, TRAINER, **container)
    assert [issue.severity for issue in with_gpus(pod(access)).issues] == [severity]


@pytest.mark.parametrize("access", [GpuAccess.NONE, GpuAccess.CLAIM])
def test_another_vendors_resource_is_unsupported_and_no_blind_spot(proc, pod, driver, monkeypatch, access):
    monkeypatch.setenv("MEMSLOPE_UNSUPPORTED_GPU", "amd.com/gpu")
    driver.act()
    add_container(proc, TRAINER)
    [issue] = with_gpus(pod(access)).issues
    assert (issue.reason, issue.source_is_down, issue.is_blind_spot) == ("unsupported", True, False)
    assert "amd.com/gpu, which is not supported" in issue.message


@pytest.mark.parametrize(("nodes", "reason"), [(["kfd"], "unsupported"), (["kfd", "nvidia0"], "no-access")])
def test_a_claim_turns_out_to_be_for_another_vendors_gpu(proc, pod, driver, nodes, reason):
    driver.act()
    add_container(proc, TRAINER, nodes=nodes)
    assert [issue.reason for issue in with_gpus(pod(GpuAccess.CLAIM)).issues] == [reason]
