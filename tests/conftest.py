import fcntl
import os

import pytest
from hypothesis import settings

from tests.support import needs
from tests.support.cgroups import limited_cgroup
from tests.support.fake_proc import FakeProc
from tests.support.gpus import Driver, build_library
from tests.support.live import Launcher

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="fail, not skip, where a tool is missing")


def pytest_configure(config):
    needs.FULL = config.getoption("--full")
    for name in [name for name in os.environ if name.startswith("MEMSLOPE_") or name.endswith("RANK")]:
        del os.environ[name]


@pytest.fixture(autouse=True)
def _take_turns(request, tmp_path_factory):
    """Tests share a lock, which one that must be alone takes for itself. The queue keeps that one from starving."""
    if not hasattr(request.config, "workerinput"):
        yield
        return
    shared = tmp_path_factory.getbasetemp().parent
    with (shared / "running.lock").open("w") as running:
        with (shared / "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield
        # A fork that outlives its test must not keep the lock.
        fcntl.flock(running, fcntl.LOCK_UN)


@pytest.fixture
def launch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.end_all()


@pytest.fixture
def proc(tmp_path):
    tree = FakeProc(tmp_path)
    yield tree
    tree.close()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(nvml_library, tmp_path):
    return Driver(nvml_library, tmp_path)


@pytest.fixture
def in_cgroup(launch):
    """A command prefix that moves into a new cgroup with a memory limit."""
    with limited_cgroup(launch) as prefix:
        yield prefix
