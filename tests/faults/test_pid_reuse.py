"""Between two samples a process ends, and another is given its PID."""

from tests.faults.harness import frozen, keeps_sampling, wait_for_gap
from tests.support.live import MIB, job

PID = 5000


def replace(sandbox, agent, *command):
    with frozen(agent):
        sandbox.end(PID)
        sandbox.start(PID, *command).wait_for_output("ready")


def test_the_newcomer_inherits_neither_history_nor_identity(launch, sandbox):
    sandbox.start(PID, "env", "RANK=1", *job("leak", 90, 5))
    agent = launch.agent(prefix=sandbox.enter)
    agent.wait_for_metrics(lambda metrics: metrics.value("process_leaking", pid=PID, rank=1))

    # It is the larger, so that to a series that went on it would be more of the same leak.
    size = int(agent.metrics().value("process_memory_bytes", pid=PID)) // MIB + 40
    replace(sandbox, agent, "env", "RANK=2", *job("flat", 90, size))
    metrics = agent.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes", pid=PID, rank=2))
    assert metrics.value("process_memory_bytes", pid=PID) > size * MIB
    assert not metrics.value("process_leaking", pid=PID)
    assert not metrics.all("process_growth_onset_timestamp_seconds", pid=PID)
    agent.wait_for_metrics(lambda metrics: metrics.value("process_leaking", pid=PID) == 0)
    keeps_sampling(agent)


def test_a_stranger_with_the_pid_of_the_target_is_not_watched(launch, sandbox):
    sandbox.start(PID, *job("flat"))
    agent = launch.agent("--pid", PID, prefix=sandbox.enter)
    keeps_sampling(agent)

    replace(sandbox, agent, *job("flat"))
    ended = wait_for_gap(agent, reason="no-processes").value("last_sample_timestamp_seconds")
    agent.wait_for_output(f"process {PID} and its descendants have ended")
    later = agent.wait_for_metrics(lambda metrics: metrics.value("last_sample_timestamp_seconds") > ended + 0.3)
    assert later.all("process_memory_bytes") == []
