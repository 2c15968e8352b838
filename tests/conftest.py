import os

import pytest
from hypothesis import settings

from tests.support import needs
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
