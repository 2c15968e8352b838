"""`memslope attach` on real jobs that were started without the probe."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import pytest

from memslope.collectors.probe.protocol import ProbeConnection, make_request
from tests.support import needs
from tests.support.attach import IDLE, LEAK, LEAKING_LINE, SYSTEM_PYTHON, attach, footprint, start
from tests.support.live import MEMSLOPE, memslope, select, the, wait_for
from tests.support.probed import BOOT, LIMITS

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="pending calls are queued only on x86-64")
TRAIN = f"{LEAK}print('up'); train()"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
WITHOUT_PTRACE = ["setpriv", "--bounding-set=-sys_ptrace"]


def assert_names_the_leak(series):
    assert (series["cause"], series["holder"]) == ("retained-objects", "train().trainer.history")
    assert (os.path.basename(series["location"]["file"]), series["location"]["line"]) == ("train.py", LEAKING_LINE)


def test_a_job_in_a_bare_venv_gets_its_rate_cause_holder_and_line_on_a_terminal(launch, tmp_path):
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    job = start(launch, tmp_path / "venv/bin/python", TRAIN)
    before, (screen, terminal) = footprint(job.pid), pty.openpty()
    options = "--duration=10", "--report", tmp_path / "report.html", "--fail-on-leak"
    command = launch(*MEMSLOPE, "attach", *options, job.pid, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:
        while part := file.read(4096):
            shown += part
    assert command.wait(60) == 3
    assert re.search(rb"\r\[#+\.+\] \d s of 10 s, inspecting pid \d+: ", shown)
    assert re.match(rf"memslope: watched pid {job.pid} for 1\d s. Verdict: leaking.", command.output())
    cause = rf"retained-objects: train.py:{LEAKING_LINE} in step keeps [12]\.\d MiB/s: .* `train\(\).trainer.history`"
    assert re.search(cause, command.output())
    assert "trainer.history" in (tmp_path / "report.html").read_text()
    wait_for(lambda: footprint(job.pid) == before)
    assert (job.poll(), job.output()) == (None, "")


def test_it_finds_the_worker_that_grows_below_a_shell(launch):
    code = f"""{LEAK}import multiprocessing, subprocess
idle = subprocess.Popen(["sleep", "200"])
workers = [multiprocessing.Process(target=work, daemon=True) for work in (train, lambda: time.sleep(200))]
[worker.start() for worker in workers]
print(workers[0].pid)
workers[0].join()"""
    job = start(launch, sys.executable, code, prefix=["sh", "-c", '"$@"; exit', "sh"])
    report = attach(job.pid, 12)
    [worker] = select(report["series"], scope="process", verdict="leaking")
    assert (worker["pid"], worker["role"]) == (int(job.first_line), "worker")
    assert_names_the_leak(worker)


def test_a_job_that_has_the_probe_is_simply_asked_ahead_of_its_agent(launch):
    """It is traced, so that attach could not enter it. Its agent's inspection would take ten minutes."""
    job = start(launch, sys.executable, TRAIN, env={"PYTHONPATH": str(BOOT)})
    hold = "import sys, time; from memslope.attach.entry.ptrace import Tracee; t = Tracee(int(sys.argv[1]))"
    tracer = launch(sys.executable, "-c", f"{hold}; print('held', flush=True); time.sleep(99)", job.pid)
    tracer.wait_for_output("held")
    with closing(ProbeConnection(job.pid)) as agent, ExitStack() as cleanup:
        cleanup.callback(tracer.kill)
        agent.send(make_request("inspect", spacing=300, age=600, host=1e6))
        assert wait_for(agent.receive).is_inspecting
        assert_names_the_leak(the(attach(job.pid, 10)["series"], scope="process"))


def test_a_healthy_job_is_stable_only_for_as_long_as_it_was_watched(launch):
    job = start(launch, sys.executable, IDLE)
    brief, longer = attach(job.pid, 1), attach(job.pid, 6)
    assert (brief["verdict"], longer["verdict"]) == ("unknown", "stable")
    assert re.match(r"\d.* s is too short to tell of a leak under .* --duration 10m", longer["notes"][0]["message"])


def test_what_is_not_python_gets_the_view_from_outside(launch, tmp_path):
    source = """void *malloc(unsigned long), *memset(void *, int, unsigned long); int usleep(unsigned);
        int main() { for (int i = 0; i < 3000; i++) { memset(malloc(100000), 1, 100000); usleep(40000); } }"""
    subprocess.run([needs.program("gcc"), "-xc", "-", "-o", tmp_path / "loop"], input=source, text=True, check=True)
    report = attach(launch(tmp_path / "loop").pid, 6)
    series = the(report["series"], scope="process")
    assert (series["cause"], series["holder"], select(report["gaps"], source="probe")) == ("native-heap", None, [])
    assert 5e5 < series["slope_bytes_per_second"] < 3e6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_in_mid_inspection_leaves_the_job_as_it_was(launch, number):
    job = start(launch, sys.executable, TRAIN)
    before, command = footprint(job.pid), launch(*MEMSLOPE, "attach", "--duration=20", job.pid)
    wait_for(lambda: command.output() and footprint(job.pid)[0] == before[0] + 1)
    wait_for(lambda: footprint(job.pid)[0] > before[0] + 1)
    command.send_signal(number)
    assert command.wait(30) == (130 if number == signal.SIGINT else -number)
    assert ("until interrupted" in command.output()) == (number == signal.SIGINT)
    wait_for(lambda: footprint(job.pid) == before)
    assert (job.poll(), job.output()) == (None, "")


def test_it_ends_with_the_job_which_keeps_its_exit_status(launch):
    job = start(launch, sys.executable, "import sys; print('up'); sys.exit(int(input()))", stdin=subprocess.PIPE)
    command = launch(*MEMSLOPE, "attach", "--duration=10m", job.pid)
    wait_for(lambda: footprint(job.pid)[0] > 1)
    job.communicate("7\n")
    assert (job.returncode, command.wait(60)) == (7, 0)
    assert "until it ended" in command.output()


def test_a_job_that_is_stopped_is_not_called_stable_and_a_stop_of_memslope_ends_nothing(launch):
    job = start(launch, sys.executable, TRAIN)
    command = launch(*MEMSLOPE, "attach", "--duration=10m", job.pid)
    command.wait_for_output("watching")
    command.send_signal(signal.SIGSTOP)
    time.sleep(0.3)  # Longer than its wait for a signal.
    command.send_signal(signal.SIGCONT)
    job.send_signal(signal.SIGSTOP)
    assert command.wait(60) == 0
    assert re.search(r"until it was stopped. Verdict: (unknown|growing)", command.output())


def test_a_job_that_runs_another_program_is_entered_again(launch, tmp_path):
    (tmp_path / "next").mkdir()
    (tmp_path / "next/train.py").write_text(f"{LIMITS}; {TRAIN}")
    code = "import os, sys, time; print('up')\nwhile not hasattr(sys, '_memslope_attached'): time.sleep(0.05)\n"
    job = start(launch, sys.executable, f"{code}time.sleep(1); os.execl(sys.executable, 'python', 'next/train.py')")
    assert_names_the_leak(the(attach(job.pid, 10)["series"], scope="process"))


def test_a_job_in_other_namespaces_is_reached(launch):
    """As in a container: its PIDs, its network and its /dev/shm are its own, and its /tmp is read-only."""
    needs.need(os.geteuid() == 0, "root")
    mounts = 'mount -t tmpfs none /dev/shm && mount -o bind,ro /tmp /tmp && exec "$@"'
    prefix = ["unshare", "--pid", "--net", "--mount", "--fork", "--mount-proc", "sh", "-c", mounts, "sh"]
    job = start(launch, SYSTEM_PYTHON, TRAIN, prefix=prefix)
    assert_names_the_leak(the(attach(job.pid, 8)["series"], name="train.py"))


def test_another_users_job_is_refused_at_once_and_then_reached_with_the_rights(launch):
    needs.need(os.geteuid() == 0, "root")
    job = launch(*NOBODY, SYSTEM_PYTHON, "-uc", IDLE, cwd="/")
    job.wait_for_output("up")
    refused = launch(*WITHOUT_PTRACE, *MEMSLOPE, "attach", "--duration=10m", job.pid)
    assert refused.wait(60) == 2
    assert "it runs as another user or group (65534:65534) than memslope (0:0). Run memslope as" in refused.output()
    assert launch(*WITHOUT_PTRACE, *MEMSLOPE, "attach", "--duration=1", "--from-outside", job.pid).wait(60) == 0
    command = launch(*MEMSLOPE, "attach", "--duration=10m", job.pid)
    wait_for(lambda: footprint(job.pid)[1] == 4 or command.poll())
    assert (command.poll(), job.output()) == (None, "up\n")


def test_a_job_that_is_nearly_out_of_memory_is_not_entered(launch, in_cgroup):
    job = start(launch, sys.executable, f"ballast = b'x' * (350 << 20); {IDLE}", prefix=in_cgroup)
    gap = the(attach(job.pid, 1)["gaps"], reason="not-attached")
    assert re.search(r"it has only \d+\.?\d? MiB left under its memory limit", gap["message"])


def test_wrong_usage():
    assert "there is no process with PID 4194304" in memslope("attach", 2**22).stderr
    assert "no process to attach to" in memslope("attach").stderr
    assert "must end in .html or .json" in memslope("attach", "--report=x.txt", os.getpid()).stderr
