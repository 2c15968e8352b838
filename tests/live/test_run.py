"""`memslope run` as a wrapper: the job must not notice it."""

import fcntl
import json
import os
import pty
import re
import signal
import socket
import struct
import subprocess
import termios

import pyte
import pytest

from tests.support.live import FAST, MEMSLOPE, job, memslope, the, wait_for


def test_streams_arguments_and_status_pass_through():
    done = memslope(
        "run", "--", "sh", "-c", 'cat; echo "$@"; echo oops >&2; exit 7', "sh", "--help", "a  b", input="in\n"
    )
    assert (done.returncode, done.stdout) == (7, "in\n--help a  b\n")
    assert "oops\n" in done.stderr
    assert "the job exited with status 7" in done.stderr
    assert "behind" not in done.stderr


def test_death_by_signal_is_reported_as_a_shell_would():
    done = memslope("run", "--", "sh", "-c", "kill -KILL $$")
    assert done.returncode == 137
    assert "killed by SIGKILL" in done.stderr


def on_a_terminal(launch, *command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 60, 160, 0, 0))
    running = launch.run(
        *command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={"TERM": "xterm"},
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    screen = pyte.Screen(160, 60)
    stream = pyte.ByteStream(screen)

    def read_until(text):
        while not any(text in line for line in screen.display):
            stream.feed(os.read(ours, 65536))
        return [line.rstrip() for line in screen.display if line.strip()]

    return running, ours, read_until


def test_messages_and_a_progress_bar_keep_to_their_own_lines(launch):
    _, _, read_until = on_a_terminal(launch, *job("progress_bar"))
    lines = read_until("memslope: leaking")
    assert any(line.startswith("step") for line in lines)
    assert [line for line in lines if not re.fullmatch(r"step \d{4} \[#####     \]|memslope: (?!.*#).*", line)] == []


def test_the_job_outlives_a_killed_memslope_and_the_recording_opens(launch, tmp_path):
    running = launch.run(*job("leak"), options=["--record", "run.jsonl"])
    pid = int(running.wait_for_output(r"leaking: job.py \(pid (\d+)")[1])
    running.kill()
    running.wait()
    assert "RssAnon" in (tmp_path / f"/proc/{pid}/status").read_text()
    report = json.loads(memslope("analyze", "--json", tmp_path / "run.jsonl").stdout)
    assert the(report["series"], pid=pid)["verdict"] == "leaking"


def test_a_replay_says_what_the_run_said(tmp_path):
    files = ["--record", tmp_path / "run.jsonl", "--report", tmp_path / "run.json"]
    done = memslope("run", "--interval", "0.1", "--fail-on-leak", *files, "--", *job("leak", 6))
    report = json.loads((tmp_path / "run.json").read_text())
    replayed = json.loads(memslope("analyze", "--json", tmp_path / "run.jsonl").stdout)
    assert (done.returncode, report["schema"], report["verdict"]) == (3, 1, "leaking")
    assert [series | {"source": None} for series in replayed["series"]] == report["series"]


def test_the_jobs_own_failure_comes_before_a_leak():
    done = memslope("run", *FAST, "--fail-on-leak", "--", "sh", "-c", '"$@"; exit 5', "sh", *job("leak", 4))
    assert done.returncode == 5
    assert "Verdict: leaking" in done.stderr


def test_a_healthy_job_passes_and_nothing_listens_unasked(launch):
    running = launch(*MEMSLOPE, "run", *FAST, "--", *job("flat", 6), env={"MEMSLOPE_FAIL_ON_LEAK": "1"})
    running.wait_for_output("memslope: stable")
    descriptors = subprocess.run(["ls", "-l", f"/proc/{running.pid}/fd"], capture_output=True, text=True).stdout
    assert "/status" in descriptors
    assert "socket:" not in descriptors
    assert running.wait(60) == 0
    assert "Verdict: stable" in running.output()


def test_a_closed_standard_error_harms_nothing():
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*MEMSLOPE, "run", *FAST, "--", *job("flat", 1)], stderr=writer).returncode == 0
    os.close(writer)


def test_an_earlier_recording_is_kept(tmp_path):
    for _ in range(3):
        memslope("run", "--record", "run.jsonl", "--", "true", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.1.jsonl", "run.2.jsonl", "run.jsonl"]


def test_an_orphan_stays_watched_and_is_reaped(launch):
    running = launch.run(*job("orphan"))
    pid = int(running.wait_for_output(r"ready (\d+)")[1])
    running.wait_for_metrics(lambda metrics: metrics.all("process_memory_bytes", pid=pid))
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not os.path.exists(f"/proc/{pid}"))
    assert running.poll() is None


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("run", 2, "no command to run"),
        ("run -- no-such-program", 127, "cannot run no-such-program: command not found"),
        ("run -- ./notes.txt", 126, "not executable"),
        ("run --interval 0 -- JOB", 2, "--interval: '0' is not between"),
        ("run --sustain soon -- JOB", 2, "--sustain: 'soon' is not a duration"),
        ("run --limit 16 -- JOB", 2, "without a unit is in bytes"),
        ("run --listen nowhere -- JOB", 2, "is not HOST:PORT"),
        ("run --listen 127.0.0.1:BUSY -- JOB", 2, "Address already in use"),
        ("run --own-gpus mine -- JOB", 2, "--own-gpus"),
        ("run --report missing/r.json -- JOB", 2, "directory does not exist"),
        ("run --report r.pdf -- JOB", 2, "must end in .html or .json"),
        ("run --record notes.txt -- JOB", 2, "exists and is not a recording"),
        ("run --record r.json --report r.json -- JOB", 2, "the same file"),
        ("run --intervall 1 -- JOB", 2, "--intervall"),
        ("agent --listen 127.0.0.1:BUSY", 2, "Address already in use"),
        ("agent --pid 4194304", 2, "no process with PID 4194304"),
        ("analyze missing.jsonl", 2, "No such file"),
        ("watch", 2, "No such command"),
    ],
)
def test_bad_usage_gets_one_line_and_starts_nothing(tmp_path, arguments, status, words):
    (tmp_path / "notes.txt").write_text("keep me")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        arguments = arguments.replace("BUSY", str(busy.getsockname()[1])).replace("JOB", "touch started")
        done = memslope(*arguments.split(), cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert words in line
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.txt": "keep me"}


def test_a_bad_variable_is_named():
    done = memslope("run", "true", env=os.environ | {"MEMSLOPE_MAX_PROCESSES": "many"})
    assert (done.returncode, "MEMSLOPE_MAX_PROCESSES" in done.stderr) == (2, True)


def test_ctrl_c_ends_a_shell_loop(launch):
    loop = launch(
        "bash", "-c", 'for i in 1 2; do "$@"; done', "bash", *MEMSLOPE, "run", "sh", "-c", "echo ready; exec sleep 20"
    )
    loop.wait_for_output("ready")
    os.killpg(loop.pid, signal.SIGINT)
    assert loop.wait(60) == -signal.SIGINT
    assert (loop.output().count("ready"), loop.output().count("killed by SIGINT")) == (1, 1)


def test_a_blocked_standard_error_does_not_stop_sampling(launch, tmp_path):
    reader, writer = os.pipe()
    launch.run("sh", "-c", "timeout 60 yes >&2", options=["--record", "r"], stderr=writer)
    wait_for(lambda: (tmp_path / "r").exists() and (tmp_path / "r").read_text().count("\n") > 30)
    os.close(reader)
    os.close(writer)


def test_a_script_without_a_first_line_runs_and_what_it_leaves_is_mentioned(launch, tmp_path):
    (tmp_path / "script").write_text("sleep 60 &\nsleep 1\nexit 4\n")
    (tmp_path / "script").chmod(0o755)
    running = launch.run("./script")
    assert running.wait(60) == 4
    assert "leaving processes behind" in running.output()
    assert "\n\n" not in running.output()
