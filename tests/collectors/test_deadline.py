import threading

import pytest

from memslope.collectors.kernel.files import DeadlineRunner
from tests.support.live import wait_for


def test_a_blocked_read_holds_up_neither_other_targets_nor_its_own_next_try():
    deadline, release, calls = DeadlineRunner(0.2), threading.Event(), []
    with pytest.raises(TimeoutError):
        deadline.call("stuck", release.wait)
    with pytest.raises(TimeoutError, match="still blocked"):
        deadline.call("stuck", lambda: calls.append(1))
    assert calls == []

    def answers(target):
        try:
            return deadline.call(target, lambda: True)
        except TimeoutError:
            return False

    wait_for(lambda: answers("other"))
    release.set()
    wait_for(lambda: answers("stuck"))
    deadline.close()


def test_the_error_of_a_read_reaches_its_caller():
    deadline = DeadlineRunner(30)
    with pytest.raises(ZeroDivisionError):
        deadline.call(1, lambda: 1 / 0)
    deadline.close()
