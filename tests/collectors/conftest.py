import pytest

from tests.support.watched import Watched


@pytest.fixture
def watch():
    started = []

    def start(code="", prefix=()):
        started.append(Watched(prefix))
        started[-1].run(code)
        return started[-1]

    yield start
    for watched in started:
        watched.close()
