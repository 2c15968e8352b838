import pytest

from memslope.outputs.report import build_report
from memslope.traces.files import open_saved
from memslope.traces.replay import Terms, replay_file
from memslope.traces.trace import Hints


@pytest.fixture
def analyze(tmp_path):
    """From a file's content to its report. The file's name tells nothing."""

    def run(content, limit=None, **hints):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_saved(str(path)) as opened:
            return build_report([("saved", replay_file(opened, Terms(limit=limit), Hints(**hints)))])

    return run
