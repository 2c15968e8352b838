import pytest

from tests.support.fake_proc import FakeProc


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """As `proc`, for all the examples of a test, each of which overwrites what it reads."""
    made = FakeProc(tmp_path_factory.mktemp("tree"))
    made.add(7, "job")
    yield made
    made.procfs.deadline.close()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "saved"
