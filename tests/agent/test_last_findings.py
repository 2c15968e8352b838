import logging

import pytest

from memslope.agent.last_findings import LastFindings
from memslope.analysis.analyzer import Analyzer
from tests.support.findings import GIB, MIB, figures, play, process, total

log = logging.getLogger(__name__)


def inside(container, *readings):
    return [
        r._replace(
            key=container + r.key,
            part_of=r.part_of and container + r.part_of,
            subject=r.subject._replace(container=container),
        )
        for r in readings
    ]


@pytest.fixture
def watch(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def last_words(seconds, readings_at, close=True):
        listener = LastFindings(log, 1, str(tmp_path / "message"))
        play(Analyzer(20), seconds, readings_at, listener)
        if close:
            listener.close()
        return (tmp_path / "message").read_text(), caplog.text

    return last_words


def dying(second, kills=0, ends=108):
    """It frees its memory at 100 s."""
    proxy = inside("proxy", total(50 * MIB, GIB), process(2, 50 * MIB, "envoy"))
    if second < 100:
        return proxy + inside("trainer", total(GIB + second * 10 * MIB, 2 * GIB), process(7, GIB + second * 10 * MIB))
    remains = total(100 * MIB, 2 * GIB)._replace(details=figures(oom_kills=kills))
    return proxy + inside("trainer", remains) * (second < ends)


@pytest.mark.parametrize(
    ("seconds", "fate", "when"),
    [
        (104, {}, "when last seen"),
        (400, {}, "before it ended"),
        (400, {"kills": 1, "ends": 1000}, "before the kernel OOM-killed one of its processes"),
    ],
)
def test_the_leak_is_told_and_not_the_teardown(watch, seconds, fate, when):
    message, logged = watch(seconds, lambda second: dying(second, **fate))
    assert message.splitlines()[:5] == [
        f"container trainer, {when}: leaking.",
        "  train.py (pid 7): host memory 2.0 GiB, +10.0 MiB/s since the start, limit of 2.0 GiB in 3.4 s.",
        "  container trainer: host memory 2.0 GiB, +10.0 MiB/s since the start, limit of 2.0 GiB in 3.4 s.",
        "container proxy, when last seen: stable, no leak found.",
        "  container proxy: host memory 50.0 MiB, of a limit of 1.0 GiB.",
    ]
    assert logged.count(": leaking.") == 1
    assert message.splitlines()[1].strip() in logged


def test_an_oom_kill_is_reported_again_after_a_restart_has_reset_the_count(watch):
    counts = [0, 1, None, 1, 0, 1]
    _, logged = watch(6, lambda t: inside("trainer", total(GIB)._replace(details=figures(oom_kills=counts[int(t)]))))
    assert logged.count("before the kernel OOM-killed") == 2


def test_a_killed_agent_has_left_its_message(watch):
    assert watch(90, dying, close=False)[0].startswith("container trainer, when last seen: leaking.")


def test_a_pod_of_which_only_the_gpus_are_watched(watch):
    def on_gpu(second):
        whole = total(GIB + second * 10 * MIB)
        return inside("trainer", whole._replace(subject=whole.subject._replace(resource="gpu", gpu="0")))

    assert "trainer: GPU 0 memory 1.9 GiB, +10.0 MiB/s" in watch(90, on_gpu)[1]


def test_a_leak_that_stopped_long_ago_is_not_blamed(watch):
    message, _ = watch(300, lambda second: inside("trainer", total(GIB + min(second, 100) * 10 * MIB)))
    assert message.startswith("container trainer, when last seen: stable")


def test_the_worst_comes_first_and_fits(watch):
    message, _ = watch(90, lambda t: [r for n in range(60) for r in inside(f"c{n}", total(GIB))] + dying(t))
    assert message.startswith("container trainer")
    assert 3900 < len(message.encode()) <= 4096
    assert message.endswith("\n")


def test_a_file_that_cannot_be_written_is_named_once_and_tried_again(tmp_path, caplog):
    message = tmp_path / "missing/message"
    listener = LastFindings(log, 1, str(message))
    play(Analyzer(20), 60, dying, listener)
    message.parent.mkdir()
    listener.close()
    assert caplog.text.count(f"cannot keep the last findings in {message}: No such file") == 1
    assert message.read_text().startswith("container trainer, when last seen: leaking.")
