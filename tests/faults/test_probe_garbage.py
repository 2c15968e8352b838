"""What answers in the probe's place sends garbage."""

import json
import random
import sys

from tests.faults.harness import keeps_sampling
from tests.support.live import GIB, ROOT, select, wait_for

RETRY_SECONDS = 30


def answer(**changes):
    pool = {"framework": "pytorch", "gpu": 0, "allocated": GIB, "reserved": 2 * GIB} | changes
    return json.dumps({"version": 1, "pools": [pool]}).encode()


def with_progress(**changes):
    return json.dumps({"version": 1, "pools": [], "progress": {"source": "bar", "step": 1} | changes}).encode()


GARBAGE = [
    (b"[" * 100_000, "it is longer than 64 KiB"),
    (random.Random(1).randbytes(1000), "it is not the JSON of an answer"),
    (b'{"version": 2}', "it is of another version"),
    (b"[" * 30_000, "it is not the JSON of an answer"),
    (answer(allocated=float("nan")), "a number is out of range"),
    (answer()[:-5], "it is not the JSON of an answer"),
    (answer(reserved=-1), "a size is negative"),
    (answer(framework="\x1b[2J"), "it names an unknown framework or device"),
    (with_progress(total=-1), "a count of steps is negative"),
    (with_progress(step="1"), "a number is out of range"),
]


def test_garbage_is_refused_and_the_probe_is_heard_again_once_it_makes_sense(launch, clocks, tmp_path):
    def send(content):
        (tmp_path / "draft").write_bytes(content)
        (tmp_path / "draft").replace(tmp_path / "answer")

    def soon(condition):
        """A probe that was refused is left alone for a while."""
        return wait_for(lambda: condition() or clocks.skip(RETRY_SECONDS // 10))

    def is_refused(cause):
        return any(
            cause in issue["message"] for issue in select(agent.report()["gaps"], source="probe", reason="error")
        )

    send(answer())
    target = launch(sys.executable, ROOT / "tests/programs/false_probe.py", "answer")
    agent = launch.agent("--pid", target.pid, env=clocks.env)
    agent.wait_for_metrics(lambda metrics: metrics.value("process_allocator_bytes", counter="allocated") == GIB)

    for content, cause in GARBAGE:
        send(content)
        soon(lambda cause=cause: is_refused(cause))
        metrics = keeps_sampling(agent, 1)
        assert (metrics.value("source_up", source="probe"), metrics.all("process_allocator_bytes")) == (0, [])

    send(answer(allocated=GIB // 2))
    soon(lambda: agent.metrics().value("process_allocator_bytes", counter="allocated") == GIB // 2)
    assert agent.metrics().value("source_up", source="probe") == 1
    agent.wait_for_output(r"(?s)A probe's answer is refused, as it is longer than 64 KiB.*Reading probe works again")
