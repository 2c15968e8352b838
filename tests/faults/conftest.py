import subprocess

import pytest

from tests.faults.harness import Clocks, Sandbox
from tests.support import needs
from tests.support.live import ROOT


@pytest.fixture(scope="session")
def clock_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("clock") / "shifted_clock.so"
    source = ROOT / "tests/programs/shifted_clock.c"
    subprocess.run([needs.program("cc"), "-shared", "-fPIC", "-Wall", source, "-o", library, "-ldl"], check=True)
    return library


@pytest.fixture
def clocks(clock_library, tmp_path):
    return Clocks(clock_library, tmp_path)


@pytest.fixture
def sandbox(launch):
    return Sandbox(launch)
