import pytest

from memslope.importers.files import open_saved
from memslope.importers.replay import Terms, replay_file
from memslope.importers.trace import Hints
from memslope.reports.json_report import build_report


@pytest.fixture
def analyze(tmp_path):
    """From a file's content to its report. The file's name tells nothing."""

    def run(content, limit=None, **hints):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_saved(str(path)) as opened:
            return build_report([("saved", replay_file(opened, Terms(limit=limit), Hints(**hints)))])

    return run
