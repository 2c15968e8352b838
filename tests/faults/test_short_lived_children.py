"""Thousands of children come and go."""

import signal

from tests.faults.harness import descriptors, keeps_sampling, status
from tests.support.live import job, memslope, wait_for

CAP, AT_ONCE = 16, 100


def test_series_descriptors_and_memory_stay_bounded(launch):
    target = launch(*job("swarm", 90, 2000))
    target.wait_for_output("ready")
    agent = launch.agent("--pid", target.pid, "--max-processes", CAP)
    keeps_sampling(agent)
    calm_descriptors, calm_kib = descriptors(agent.pid), status(agent.pid, "RssAnon")

    target.send_signal(signal.SIGUSR1)
    seen = []
    wait_for(lambda: seen.append((agent.metrics(), descriptors(agent.pid))) or "done" in target.output())
    assert len({metrics.value("last_sample_timestamp_seconds") for metrics, _ in seen}) > 5
    assert all(metrics.all("process_memory_bytes", pid=target.pid) for metrics, _ in seen)
    assert max(len(metrics.all("process_memory_bytes")) for metrics, _ in seen) <= CAP
    assert max(metrics.value("folded_processes") for metrics, _ in seen) > CAP
    assert max(count for _, count in seen) < calm_descriptors + 3 * AT_ONCE

    agent.wait_for_metrics(lambda m: len(m.all("process_memory_bytes")) == 1 and not m.value("folded_processes"))
    wait_for(lambda: descriptors(agent.pid) <= calm_descriptors)
    assert status(agent.pid, "RssAnon") < calm_kib + 8 * 1024
    keeps_sampling(agent)


def test_children_that_end_while_they_are_read_are_ordinary():
    done = memslope("run", "--interval", "0.01", "--", *job("churn", 4))
    assert done.returncode == 0
    assert [word for word in ("error", "failed", "cannot") if word in done.stderr] == []
