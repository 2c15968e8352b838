"""Limits that come before a container's own: one that its pod shares, and that of Ray's memory monitor."""

import base64
import json

import pytest

from memslope.collectors.platform import Platform
from tests.support.fake_proc import GIB, MIB, OWN_PID, total

TRAINER, LOADER, SIDECAR = "a" * 64, "b" * 64, "c" * 64


class Pod(Platform):
    is_pod = True

    def shared_limit(self):
        return 8 * GIB


class PodOnNode(Pod):
    host_pids = True


def add_container(proc, pid, name, identity, used, limit=8 * GIB, pod="1234"):
    log = (f"/var/lib/kubelet/pods/{pod}/containers/{name}/9f", "/dev/termination-log", "ext4 /dev/sda rw")
    proc.add(pid, name, cgroup=f"0::/{identity}", mounts=[proc.cgroup_mount(2), log])
    proc.cgroup(identity, [pid], memory_max=limit, memory_stat={"anon": used, "shmem": 0, "file": GIB})


def capacity(sample, **wanted):
    found = total(sample, **wanted)
    return found.limit, found.occupied


@pytest.mark.parametrize(
    ("platform", "agents_pod", "agents_use"),
    [(Pod, "1234", 30 * MIB), (PodOnNode, "1234", 30 * MIB), (PodOnNode, "9", 0)],
)
def test_containers_share_the_pods_limit_with_each_other_and_a_sidecar(proc, platform, agents_pod, agents_use):
    add_container(proc, OWN_PID, "memslope", SIDECAR, 30 * MIB, pod=agents_pod)
    add_container(proc, 10, "trainer", TRAINER, 2 * GIB)
    add_container(proc, 20, "loader", LOADER, 5 * GIB)
    sample = proc.sampler(platform=platform).take()
    assert total(sample, container="trainer").bytes == 2 * GIB
    assert capacity(sample, container="trainer") == (8 * GIB, 7 * GIB + agents_use)
    assert capacity(sample, container="loader") == (8 * GIB, 7 * GIB + agents_use)


def test_a_containers_own_limit_holds_while_it_leaves_less_room(proc):
    add_container(proc, 10, "trainer", TRAINER, GIB, limit=3 * GIB)
    add_container(proc, 20, "loader", LOADER, GIB)
    sampler = proc.sampler(platform=Pod)
    assert capacity(sampler.take(), container="trainer") == (3 * GIB, GIB)
    add_container(proc, 20, "loader", LOADER, 6 * GIB)
    # The agent's own cgroup cannot be read here, so its process counts.
    assert capacity(sampler.take(), container="trainer") == (8 * GIB, 7 * GIB + 20 * MIB)


def add_ray(proc, env=None, config=None):
    add_container(proc, 10, "head", TRAINER, GIB, limit=10000 * MIB)
    place = {"parent": 10, "cgroup": f"0::/{TRAINER}"}
    proc.add(11, "/site-packages/ray/core/src/ray/raylet/raylet", "--node_ip_address=127.0.0.1", env=env, **place)
    if config is not None:
        proc.add(
            12, "/ray/gcs_server", f"--config_list={base64.b64encode(json.dumps(config).encode()).decode()}", **place
        )


@pytest.mark.parametrize(
    ("env", "config", "limit"),
    [
        ({}, None, 9500),
        ({"RAY_memory_usage_threshold": "0.5"}, None, 5000),
        ({"RAY_memory_usage_threshold": "0.5"}, {"memory_usage_threshold": 0.75, "other": "x"}, 7500),
        ({"RAY_memory_monitor_refresh_ms": "0"}, None, 10000),
        ({"RAY_min_memory_free_bytes": 100 * MIB}, None, 9900),
        ({"RAY_min_memory_free_bytes": 2000 * MIB}, None, 9500),
        ({"RAY_memory_usage_threshold": "most"}, [], 9500),
        ({"RAY_memory_usage_threshold": "nan"}, None, 10000),
    ],
)
def test_ray_kills_below_the_containers_limit(proc, env, config, limit):
    add_ray(proc, env, config)
    assert capacity(proc.sampler().take()) == (limit * MIB, GIB)


def test_rays_limit_outlasts_the_raylet_only_for_a_teardown(proc):
    add_ray(proc)
    sampler = proc.sampler()
    assert total(sampler.take()).limit == 9500 * MIB
    proc.kill(11)
    sampler.clock.read = iter([20.0, 1000.0]).__next__
    assert total(sampler.take()).limit == 9500 * MIB
    assert total(sampler.take()).limit == 10000 * MIB


def test_without_a_cgroup_ray_watches_the_machine(proc):
    proc.add(10, "raylet")
    assert capacity(proc.sampler().take()) == (int(0.95 * 64 * GIB), 16 * GIB)
