"""The signals and the descriptors of a job under `memslope run` are those of the bare job."""

import ctypes
import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.support.live import MEMSLOPE, ROOT, wait_for

RUN = [*MEMSLOPE, "run", "--"]
COUNTER = [sys.executable, "-S", ROOT / "tests/programs/signal_counter.py"]
JOB_CONTROL = [signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT]
OTHERS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGRTMAX, *JOB_CONTROL})


def received(running):
    return [int(number) for number in re.findall(r"got (\d+)=", running.output())]


def status_field(pid, name):
    return re.search(rf"{name}:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1]


def wait_until_idle(pid):
    """A signal that follows another too closely may merge with it."""
    wait_for(lambda: "poll" in Path(f"/proc/{pid}/wchan").read_text() and not int(status_field(pid, "ShdPnd"), 16))


def test_every_signal_arrives_once_by_pid_by_group_and_from_a_terminal(launch):
    keyboard, terminal = pty.openpty()
    running = launch(*RUN, *COUNTER, stdin=terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    running.wait_for_output("ready")
    expected = []

    def expect(*numbers):
        expected.extend(numbers)
        wait_for(lambda: len(received(running)) >= len(expected))
        wait_until_idle(running.pid)
        assert sorted(received(running)) == sorted(expected)

    expect()
    for send in os.kill, os.killpg:
        # Real-time signals queue up. SIGCHLD could merge with the one for a helper's end, and job control's cancel out.
        for batch in (
            [*(n for n in OTHERS if n != signal.SIGCHLD), signal.SIGRTMIN],
            [signal.SIGCHLD],
            *zip(JOB_CONTROL),
        ):
            for number in batch:
                send(running.pid, number)
            expect(*batch)
    os.write(keyboard, b"\x03\x1c\x1a")
    termios.tcsetwinsize(keyboard, (50, 100))
    expect(signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)
    ctypes.CDLL(None).sigqueue(running.pid, signal.SIGUSR1, ctypes.c_void_p(77))
    expect(signal.SIGUSR1)
    assert f"got {signal.SIGUSR1:d}=77." in running.output()
    os.close(keyboard)
    os.close(terminal)
    expect(signal.SIGHUP, signal.SIGCONT)
    os.kill(running.pid, signal.SIGRTMAX)
    assert running.wait(30) == 0


def test_old_signals_do_not_confuse_later_ones(launch):
    running = launch(*RUN, *COUNTER)
    running.wait_for_output("ready")
    wait_until_idle(running.pid)
    children = Path(f"/proc/{running.pid}/task/{running.pid}/children")
    before = set(children.read_text().split())
    for child in before:  # As `pkill -P` does.
        os.kill(int(child), signal.SIGTERM)
    wait_for(lambda: received(running) and not before <= set(children.read_text().split()))
    wait_until_idle(running.pid)
    os.kill(running.pid, signal.SIGTERM)
    wait_for(lambda: received(running) == [signal.SIGTERM] * 2)


def test_a_stop_signal_that_the_job_has_handled_expires():
    # The relay needs a process of its own, and a group that is not orphaned. Its clock jumps after the signal.
    script = """if True:
        import os, signal, subprocess, time
        from memslope.agent import signal_relay
        signal.pthread_sigmask(signal.SIG_BLOCK, signal_relay.CATCHABLE)
        job, relay = subprocess.Popen(["sleep", "30"]), signal_relay.SignalRelay()
        relay.begin(job.pid)
        os.kill(os.getpid(), signal.SIGTSTP)
        relay.forward_next()
        time.monotonic = lambda now=time.monotonic(): now + 1
        job.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WNOWAIT)
        relay.stop_with_job()
        job.kill()
    """
    with subprocess.Popen([sys.executable, "-c", script], process_group=0) as running:
        state = os.waitid(os.P_PID, running.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        os.killpg(running.pid, signal.SIGKILL)
    assert (state.si_code, state.si_status) == (os.CLD_EXITED, 0)


def test_a_job_is_waited_for_when_no_thread_can_be_started():
    # No thread gets a stack of this size.
    start = "import runpy, threading; threading.stack_size(2**60); runpy.run_module('memslope', run_name='__main__')"
    command = [sys.executable, "-c", start, "run", "--listen", "0", "--", "sh", "-c", "sleep 0.1; exit 7"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert (done.returncode, "the job runs unwatched" in done.stdout) == (7, True)
    assert re.search("the job exited with status 7.*Verdict: unknown", done.stdout)


def test_a_job_stops_continues_and_dies_as_its_parent_would_see_it_alone():
    # In a session of its own the group would be orphaned, and the kernel would discard SIGTSTP.
    command = [*RUN, "sh", "-c", "ulimit -c 0; echo $$; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as running:
        try:
            job = int(running.stdout.readline())
            for send in os.kill, os.killpg:
                wait_until_idle(running.pid)
                send(running.pid, signal.SIGTSTP)
                assert os.WSTOPSIG(os.waitpid(running.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
                assert status_field(job, "State") == "T"
                send(running.pid, signal.SIGCONT)
                wait_for(lambda: status_field(job, "State") == "S")
            # Whoever stops the job by its own PID would not continue memslope.
            os.kill(job, signal.SIGSTOP)
            wait_for(lambda: status_field(job, "State") == "T")
            wait_until_idle(running.pid)
            os.kill(job, signal.SIGCONT)
            running.send_signal(signal.SIGXCPU)
            assert running.wait(30) == 128 + signal.SIGXCPU
            assert not os.path.exists(f"/proc/{job}")
        finally:
            if running.poll() is None:
                os.killpg(running.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "start",
    [
        ["env", "--ignore-signal=HUP,INT,CHLD,TSTP,RTMIN", "--block-signal=USR1,PIPE"],  # Its parent is this Python.
        ["sh", "-c", 'trap "" PIPE XFSZ; "$@" <&-; exit', "sh"],
    ],
)
def test_the_job_starts_as_it_would_without_memslope(start, tmp_path):
    show = ["grep", "-ahsE", "^(Sig(Blk|Ign)|PATH=|inherited)", "/proc/self/status", "/proc/self/environ"]
    (tmp_path / "extra").write_text("inherited")
    with open(tmp_path / "extra") as extra:
        show += [f"/dev/fd/{extra.fileno()}", "/dev/stdin"]
        settings = {"env": {"PATH": os.environ["PATH"]}, "pass_fds": [extra.fileno()], "capture_output": True}
        bare, wrapped = (subprocess.run([*start, *run, *show], input=b"inherited", **settings) for run in ([], RUN))
    assert b"inherited" in bare.stdout
    assert (wrapped.stdout, wrapped.returncode) == (bare.stdout, bare.returncode)


def hung_up(descriptor):
    poll = select.poll()
    poll.register(descriptor, 0)
    return bool(poll.poll(30_000))


def test_what_the_job_closes_is_closed_for_its_peer_and_the_summary_still_comes(launch, driver):
    ours, theirs = os.pipe()
    script = f"exec <&- >&- 2>&- {theirs}>&-; exec sleep 60"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pass_fds": [theirs]}
    with launch(*RUN, "bash", "-c", script, env=driver.env, **pipes) as running:
        os.close(theirs)
        assert [hung_up(end) for end in (running.stdin, running.stdout, ours)] == [True] * 3
        os.close(ours)
        running.terminate()
        assert b"killed by SIGTERM" in running.stderr.read()


def test_a_pipe_for_both_outputs_ends_when_the_job_closes_both(launch, tmp_path):
    command = [*MEMSLOPE, "run", "--report", "r.json", "--", "sh", "-c", "exec sleep 60 >&- 2>&-"]
    with launch(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as running:
        assert b"The job has closed this pipe" in running.stdout.read()
        running.terminate()
        assert running.wait(30) == 128 + signal.SIGTERM
    assert json.loads((tmp_path / "r.json").read_text())["schema"] == 1


def test_a_report_can_follow_the_jobs_output_and_a_closed_stderr_spoils_no_file(launch, tmp_path):
    (tmp_path / "out.json").symlink_to("/dev/stdout")
    options = ["--report", "out.json", "--record", "run.jsonl"]
    running = launch(*MEMSLOPE, "run", *options, "echo", "hello", preexec_fn=lambda: os.close(2))
    assert running.wait(60) == 0
    first, _, report = running.output().partition("\n")
    assert (first, json.loads(report)["schema"]) == ("hello", 1)
    assert "Verdict" not in (tmp_path / "run.jsonl").read_text()
