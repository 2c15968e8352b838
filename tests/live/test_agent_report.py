"""The summary and the report of a real `memslope agent`."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.live import FAST, LISTEN, MEMSLOPE, job, memslope, the, wait_for


def wait_for_leak(agent):
    agent.wait_for_metrics(lambda metrics: metrics.value("container_leaking", resource="host"))


def wait_for_samples(agent, count):
    times = set()
    agent.wait_for_metrics(lambda m: times.add(m.value("last_sample_timestamp_seconds")) or len(times) > count)


def stop(agent, number=signal.SIGTERM):
    agent.send_signal(number)
    return agent.wait(30)


def test_the_jobs_end_brings_one_summary_and_the_report_and_the_agent_stays_up(launch, tmp_path):
    target, report = launch(*job("leak")), tmp_path / "r.json"
    agent = launch.agent("--pid", target.pid, "--report", report)
    wait_for_leak(agent)
    assert not report.exists()
    target.kill()  # It is not reaped, as under a parent that is busy.
    agent.wait_for_output(rf"(?m)^memslope: the job of process {target.pid} ended after .* Verdict: leaking\.")
    written = report.read_text()
    assert the(json.loads(written)["series"], pid=target.pid, resource="host")["verdict"] == "leaking"
    wait_for_samples(agent, 3)
    assert stop(agent) == 0
    assert (agent.output().count("Verdict"), report.read_text()) == (1, written)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_brings_them_too_and_a_json_log_stays_json(launch, tmp_path, number):
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--report=r.html", "--log-format=json")
    wait_for_samples(agent, 2)
    assert stop(agent, number) == 0
    messages = [json.loads(line)["message"] for line in agent.output().splitlines()]
    assert any(message.startswith("the agent was stopped after") for message in messages)
    assert any(message.startswith("  job.py (pid") for message in messages)
    assert "Outcome: the agent was stopped" in (tmp_path / "r.html").read_text()


def test_the_summary_needs_no_report(launch):
    target = launch(*job("flat"))
    agent = launch.agent("--pid", target.pid)
    wait_for_samples(agent, 2)
    target.kill()
    agent.wait_for_output(r"ended after .* Verdict: .*\n(  .*\n)*  job.py")


def test_in_a_container_each_job_has_a_summary_and_a_visit_does_not_replace_the_report(launch, tmp_path):
    needs.namespaces()
    command = *MEMSLOPE, "agent", *FAST, *LISTEN, "--report=r.json"
    agent = launch(*needs.NEW_PID_NAMESPACE, *command)
    agent.wait_for_metrics(lambda metrics: metrics.all("source_gap", reason="no-processes"))
    assert "Verdict" not in agent.output()
    with open(f"/proc/{agent.pid}/task/{agent.pid}/children") as file:
        inner = int(file.read())
    enter = needs.program("nsenter"), f"--target={inner}", "--user", "--pid", "--preserve-credentials"
    trainer = launch(*enter, *job("leak"))
    wait_for_leak(agent)
    os.killpg(trainer.pid, signal.SIGKILL)
    agent.wait_for_output("all processes ended after .* Verdict: leaking")
    written = (tmp_path / "r.json").read_text()
    visitor = launch(*enter, "sleep", "60")
    agent.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes", process="sleep"))
    wait_for_samples(agent, 2)
    os.killpg(visitor.pid, signal.SIGKILL)
    second = agent.wait_for_output(r"keeps an earlier job.*\n(memslope: all processes ended.*\n(  .*\n)+)")[1]
    assert ("sleep (pid" in second, "job.py" in second, "Verdict: leaking" in second) == (True, False, False)
    os.kill(inner, signal.SIGTERM)
    assert agent.wait(30) == 0
    assert (agent.output().count("Verdict"), (tmp_path / "r.json").read_text()) == (2, written)
    assert json.loads(written)["verdict"] == "leaking"
    assert "no-processes" not in written


def test_a_report_that_cannot_be_written_at_the_end_is_status_2(launch, tmp_path):
    (tmp_path / "gone").mkdir()
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--report=gone/r.json", "--log-format=json")
    wait_for_samples(agent, 1)
    (tmp_path / "gone").rmdir()
    assert stop(agent) == 2
    records = [json.loads(line) for line in agent.output().splitlines()]
    assert any("cannot write the report" in record["message"] for record in records)
    assert any("Verdict" in record["message"] for record in records)


def test_a_blocked_standard_error_keeps_neither_the_report_nor_the_exit(launch, tmp_path):
    unread, pipe = os.pipe()
    os.set_blocking(pipe, False)
    os.write(pipe, bytes(2**20))
    os.set_blocking(pipe, True)
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--report=r.json", "--record=r.jsonl", stderr=pipe)
    wait_for((tmp_path / "r.jsonl").exists)
    assert (stop(agent), (tmp_path / "r.json").exists()) == (0, True)
    os.close(unread)
    os.close(pipe)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--report=missing/r.html"], "its directory does not exist"),
        (["--report=r.json", "--termination-log=./r.json"], "name the same file"),
        (["--report=r.json", "--node", "--node-name=n"], "does not go with --node"),
    ],
)
def test_refusals_come_at_the_start(tmp_path, options, words):
    done = memslope("agent", *LISTEN, "--log-format=json", *options, cwd=tmp_path)
    assert (done.returncode, words in json.loads(done.stderr)["message"]) == (2, True)


@pytest.mark.parametrize(("options", "sums_up"), [([], False), (["--report=r.json"], True), (["--report=r"], False)])
def test_a_sidecar_sums_up_only_with_a_report_and_watches_in_spite_of_a_wrong_one(launch, tmp_path, options, sums_up):
    for name, text in {"uid": "0c5a1d1e-0000-4000-8000-000000000000", "name": "a", "labels": ""}.items():
        (tmp_path / name).write_text(text)
    # With --host-pid it watches only its pod's containers, and this machine has none.
    agent = launch.agent(f"--sidecar={tmp_path}", "--host-pid", *options)
    wait_for_samples(agent, 1)
    assert stop(agent) == 0
    assert ("Verdict" in agent.output(), (tmp_path / "r.json").exists()) == (sums_up, sums_up)
    assert ("without a report" in agent.output()) == (options == ["--report=r"])


def test_a_sidecar_does_not_load_what_only_a_summary_needs():
    program = "import sys, memslope.cli.agent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    unwanted = "agent.job_end", "reports.summary", "reports.files"
    assert not {f"memslope.{name}" for name in unwanted} & set(loaded)
