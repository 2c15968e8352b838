"""The wall clock is set, or the agent is frozen for minutes."""

import signal
import time
from itertools import pairwise

import pytest

from tests.faults.harness import frozen, keeps_sampling, recorded, wait_for_gap
from tests.support.live import MIB, job, wait_for

INTERVAL, SUSTAIN, YEAR = 0.1, 3, 365 * 86400


def steps(samples):
    return [later.time - earlier.time for earlier, later in pairwise(samples)]


def wait_for_wall(agent, ahead):
    agent.wait_for_metrics(lambda m: abs((m.value("last_sample_timestamp_seconds") or 0) - time.time() - ahead) < 3600)


def test_a_leak_keeps_its_rate_through_jumps_and_restarts(launch, clocks, tmp_path):
    target = launch(*job("leak", 90, 5))

    def start():
        return launch.agent("--pid", target.pid, "--state=state", "--record=run.jsonl", env=clocks.env)

    def check(metrics):
        assert metrics.value("process_leaking") == 1
        assert metrics.value("process_slope_bytes_per_second") == pytest.approx(5 * MIB, rel=0.5)
        age = metrics.value("last_sample_timestamp_seconds") - metrics.value("process_growth_onset_timestamp_seconds")
        assert 0 < age < 240
        assert max(steps(recorded(tmp_path / "run.jsonl"))) < 60

    agent = start()
    agent.wait_for_metrics(lambda metrics: metrics.value("process_leaking"))
    for ahead in YEAR, -YEAR:
        clocks.set_wall(ahead)
        wait_for_wall(agent, ahead)
        check(keeps_sampling(agent))
        agent.kill()
        # The saved state now dates from before a jump.
        clocks.set_wall(2 * ahead)
        agent = start()
        agent.wait_for_output("going on with the history")
        check(keeps_sampling(agent))


def test_a_freeze_brings_no_false_leak_and_no_burst(launch, clocks, tmp_path):
    target = launch(*job("grows_when_told"))
    target.wait_for_output("ready")
    agent = launch.agent("--pid", target.pid, "--record=run.jsonl", env=clocks.env)
    agent.wait_for_metrics(lambda metrics: metrics.value("process_leaking") == 0)

    # It is higher after each, and by the clock it has then been rising for far longer than the sustain.
    for count in 1, 2, 3:
        with frozen(agent):
            target.send_signal(signal.SIGUSR1)
            target.wait_for_output(f"grown {count}")
            clocks.skip(300)
        keeps_sampling(agent)
    wait_for_gap(agent, source="agent", reason="paused")
    agent.wait_for_output(r"No sample was taken for 5(\.\d)? min")

    thawed = recorded(tmp_path / "run.jsonl")[-1].time
    wait_for(lambda: recorded(tmp_path / "run.jsonl")[-1].time > thawed + SUSTAIN)
    assert "leaking" not in agent.output()
    samples = recorded(tmp_path / "run.jsonl")
    thaws = [later.time for earlier, later in pairwise(samples) if later.time - earlier.time >= 300]
    assert len(thaws) == 3
    assert all(sum(0 <= sample.time - thaw < 1 for sample in samples) <= 1 / INTERVAL + 3 for thaw in thaws)

    agent.wait_for_metrics(lambda metrics: clocks.skip(5) or not metrics.all("source_gap", reason="paused"))
    assert keeps_sampling(agent).value("process_leaking") == 0


def test_after_a_reboot_only_the_wall_clock_tells_how_long_ago_it_was(launch, clocks, tmp_path):
    options = "--pid", launch(*job("flat")).pid, "--state=state"
    first = launch.agent(*options)
    keeps_sampling(first)
    first.kill()
    first.wait()
    history = tmp_path / "state/history-1.jsonl"
    history.write_text(history.read_text().replace('"boot":"', '"boot":"earlier-'))
    clocks.set_wall(5000)
    keeps_sampling(launch.agent(*options, env=clocks.env))
    assert recorded(tmp_path / "state/history-2.jsonl")[0].time == pytest.approx(5000, abs=240)
