"""Signals that arrive at the worst moment, which a test from outside can hit only by chance."""

import subprocess
import sys

import pytest

from tests.support.live import job

# Signals the whole group each time that the supervisor calls `pending` or starts a watcher, beginning with call N.
WRAPPER = """
import os, signal, sys, time
from memslope.agent import signal_relay, supervisor

calls, unsent = -int(sys.argv[1]), [signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM]

def send_to_group(number):
    os.killpg(0, number)
    while f"got {number.name}" not in open("output").read():
        time.sleep(0.001)

def then_signal(method):
    def call(self):
        global calls
        result, calls = method(self), calls + 1
        if calls > 0 and unsent:
            send_to_group(unsent.pop())
        return result
    return call

def forward():
    forward_as_usual()
    if not signal.sigpending() - {signal.SIGCHLD}:
        print("unsent", *(number.name for number in unsent), file=open("output", "a"), flush=True)
        unsent.clear()
        os.kill(os.getpid(), signal.SIGUSR2)
        watched._relay.forward_next = forward_as_usual

watched = supervisor.Supervisor()
watched.start(sys.argv[2:])
while "ready" not in open("output").read():
    time.sleep(0.001)
watcher = signal_relay._GroupSignalWatcher
watcher.__init__, watcher.pending = then_signal(watcher.__init__), then_signal(watcher.pending)
forward_as_usual, watched._relay.forward_next = watched._relay.forward_next, forward
send_to_group(signal.SIGINT)
sys.exit(watched.wait())
"""


@pytest.mark.parametrize("first_call", range(3))
def test_a_signal_to_the_group_is_not_repeated_whenever_it_arrives(first_call, tmp_path):
    command = [sys.executable, "-c", WRAPPER, str(first_call), *job("signals")]
    with open(tmp_path / "output", "a") as output:
        subprocess.run(command, stdout=output, cwd=tmp_path, start_new_session=True, timeout=60, check=True)
    lines = [line.split() for line in (tmp_path / "output").read_text().splitlines()]
    got = [words[1] for words in lines if words[0] == "got"]
    [unsent] = [words[1:] for words in lines if words[0] == "unsent"]
    assert len(got) > 1
    assert sorted(got + unsent) == ["SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1"]
