import pytest

from memslope.importers.files import open_input
from memslope.importers.replay import replay_file
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions
from memslope.reports.json_report import build_report


@pytest.fixture
def analyze(tmp_path):
    """From a file's content to its report. The file's name tells nothing."""

    def run(content, limit=None, **hints):
        path = tmp_path / "saved"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_input(str(path)) as opened:
            return build_report([("saved", replay_file(opened, AnalysisSettings(limit=limit), ReadOptions(**hints)))])

    return run
