"""The checks that need a real NVIDIA GPU, nvidia-smi and PyTorch for CUDA. `make gpu-check` runs them."""

import gzip

import pytest

from tests.support import needs
from tests.support.gpu_runs import RECORDINGS


@pytest.fixture(autouse=True)
def real_gpu():
    needs.program("nvidia-smi")
    needs.torch()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A check that passes keeps its recording as test data. That of one that fails stays in its tmp_path."""
    result = yield
    if path := item.funcargs.get("recording"):
        (RECORDINGS / f"{item.callspec.id}.jsonl.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    return result


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "run.jsonl"
