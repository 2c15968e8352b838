"""The checks that need a real NVIDIA GPU, nvidia-smi and PyTorch for CUDA. `make gpu-check` runs them."""

import gzip

import pytest

from tests.support import needs
from tests.support.gpu_runs import RECORDINGS


@pytest.fixture(autouse=True)
def real_gpu():
    needs.program("nvidia-smi")
    needs.torch()


@pytest.fixture
def recording(tmp_path, request):
    """Where to record. It is kept as test data under the test's parameter, also if the check fails."""
    path = tmp_path / "run.jsonl"
    yield path
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{request.node.callspec.id}.jsonl.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
