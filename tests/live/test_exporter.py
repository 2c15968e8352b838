"""A real agent as an exporter: its own metrics, the user's labels, and its log."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support.live import MEMSLOPE, MIB, job, memslope, wait_for


def test_it_exports_its_own_process(launch):
    agent = launch.agent("--pid", os.getpid())
    metrics = agent.wait_for_metrics(lambda metrics: metrics.all("collector_duration_seconds"))
    own = {sample.name: sample.value for sample in metrics.samples}
    resident = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{agent.pid}/status").read_text())[1]) * 1024
    assert own["process_resident_memory_bytes"] == pytest.approx(resident, abs=4 * MIB)
    assert own["memslope_internal_errors_total"] == 0
    assert own["process_cpu_seconds_total"] > 0


@pytest.mark.parametrize("command", ["run", "agent"])
def test_labels_are_on_every_memory_series(launch, command):
    labels = {"job_id": "12", "model": 'a "b"\\\n{é}=,'}
    options = [*(f"--label={name}={value}" for name, value in labels.items()), "--label=unset="]
    running = (
        launch.run("sleep", 60, options=options) if command == "run" else launch.agent("--pid", os.getpid(), *options)
    )
    metrics = running.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes"))
    memory = [sample.labels for sample in metrics.samples if "resource" in sample.labels]
    assert len(memory) > 10
    assert all(labels.items() <= found.items() and "unset" not in found for found in memory)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--label=team"], "is not NAME=VALUE"),
        (["--label=my-team=a"], "is not NAME=VALUE"),
        (["--label=__name__=a"], "is not NAME=VALUE"),
        (["--label=rank=1"], "sets the label rank itself"),
        (["--label=collector=1"], "sets the label collector itself"),
        (["--label=a=1", "--label=a=2"], "--label a is given twice"),
        (["--label=a=" + "x" * 2000], "longer than 1024"),
        (["--node", "--label=pod=a"], "--label pod is taken from the pod"),
    ],
)
def test_a_bad_label_is_refused(options, cause):
    done = memslope("agent", "--listen=127.0.0.1:0", *options)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_json_log_tells_of_a_leak_and_at_debug_level_of_what_held_its_verdict_back(launch):
    leaking = launch(*job("leak", 60, 5))
    agent = launch.agent("--pid", leaking.pid, "--log-format=json", "--log-level=debug")
    agent.wait_for_output('"leaking: ')
    agent.terminate()
    assert agent.wait() == 0
    records = list(map(json.loads, agent.output().splitlines()))
    assert all(record.keys() >= {"time", "level", "message"} for record in records)
    assert {record["level"] for record in records if record["message"].startswith("leaking: ")} == {"warning"}
    assert any(
        record["level"] == "debug" and re.search("verdict=growing blocked_by=(?!None)", record["message"])
        for record in records
    )


@pytest.mark.parametrize("option", ["--interval=never", "--record=/missing/x"])
def test_a_sidecar_that_cannot_start_logs_that_and_outlasts_the_jobs_signals(launch, tmp_path, option):
    sidecar = launch(*MEMSLOPE, "agent", "--sidecar", tmp_path, option, env={"MEMSLOPE_LOG_FORMAT": "json"})
    record = json.loads(wait_for(lambda: sidecar.output().endswith("\n") and sidecar.output()))
    assert (record["level"], "cannot start" in record["message"]) == ("error", True)
    sidecar.send_signal(signal.SIGUSR1)
    sidecar.terminate()
    assert sidecar.wait() == 0


@pytest.mark.parametrize(
    "command", ["agent --pid=4194304", "injector --tls-cert=no --tls-key=no", "controller --prometheus-url=ftp://x"]
)
def test_a_daemon_that_cannot_start_says_why_in_json(command):
    done = memslope(*command.split(), "--log-format=json")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")
