"""Real processes on the real kernel, seen through /metrics and /report."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

from tests.support import needs
from tests.support.live import GIB, MEMSLOPE, MIB, job, select, the, wait_for


def watch(launch, *arguments, options=()):
    """From an agent beside the job. The test runner shares their cgroup, so totals come from the processes."""
    target = launch(*job(*arguments))
    return target, launch.agent("--pid", target.pid, *options)


def test_a_leak_has_its_process_rate_and_forecast(launch):
    target, agent = watch(launch, "leak", options=["--limit", "2Gi"])
    metrics = agent.wait_for_metrics(
        lambda m: m.value("process_leaking") and m.value("container_leaking", resource="host")
    )
    left = 2 * GIB - metrics.value("container_memory_bytes", resource="host")
    assert metrics.value("process_slope_bytes_per_second", pid=target.pid) == pytest.approx(10 * MIB, rel=0.2)
    assert metrics.value("container_time_to_limit_seconds", resource="host") == pytest.approx(left / 10 / MIB, rel=0.25)
    assert the(agent.report()["series"], pid=target.pid, name="job.py", role="main")["limit_bytes"] == 2 * GIB
    assert metrics.value("source_up", source="procfs") == 1
    subprocess.run([needs.program("promtool"), "check", "metrics"], input=metrics.text.encode(), check=True)


def test_copy_on_write_is_put_down_to_the_workers(launch):
    target, agent = watch(launch, "copy_on_write")
    metrics = agent.wait_for_metrics(
        lambda m: (
            m.value("group_leaking")
            and m.value("container_leaking", resource="host")
            and m.value("group_memory_bytes") > 80 * MIB
        )
    )
    assert metrics.value("group_slope_bytes_per_second", pid=target.pid) == pytest.approx(10 * MIB, rel=0.3)
    assert [sample.value for sample in metrics.all("process_leaking")] == [0, 0, 0]


def test_shared_pages_count_once(launch):
    target, agent = watch(launch, "idle_forks")
    target.wait_for_output("ready")
    metrics = agent.wait_for_metrics(lambda m: len(m.all("process_leaking")) == 5)
    assert sum(sample.value for sample in metrics.all("process_memory_bytes")) > 1000 * MIB
    assert 200 * MIB < metrics.value("container_memory_bytes", resource="host") < 230 * MIB


def test_workers_that_pile_up_leak_as_a_group(launch):
    _, agent = watch(launch, "pile_up", options=["--max-processes", "5"])
    metrics = agent.wait_for_metrics(lambda m: m.value("group_leaking"))
    assert [sample.value for sample in metrics.all("process_leaking") if sample.value] == []
    assert len(metrics.all("process_memory_bytes")) == 5
    assert metrics.value("folded_processes") == metrics.value("group_processes") + 1 - 5


def test_workers_that_respawn_keep_one_series_and_are_no_leak(launch):
    _, agent = watch(launch, "epochs")
    seen = set()

    def many_epochs(metrics):
        seen.update(sample.labels["pid"] for sample in metrics.all("process_memory_bytes", role="worker"))
        return len(seen) >= 30

    assert len(agent.wait_for_metrics(many_epochs).all("process_memory_bytes")) <= 3
    assert the(agent.report()["series"], scope="group", name="job.py workers")["first_leaking_seconds"] is None


@pytest.mark.parametrize("directory", [None, pytest.param("/dev/shm", marks=pytest.mark.alone)])
def test_a_mapped_data_set_is_no_leak(launch, directory):
    def mapped(metrics):
        return sum(metrics.value("process_memory_kind_bytes", kind=kind) or 0 for kind in ("file", "shared"))

    with tempfile.NamedTemporaryFile(dir=directory) as data:
        data.write(b"x" * (60 * MIB))
        data.flush()
        running = launch.run(*job("mapped_file", 90, data.name))
        running.wait_for_output("ready")
        assert mapped(running.metrics()) > 50 * MIB
        series = select(running.report()["series"], resource="host")
    assert {entry["first_leaking_seconds"] for entry in series} == {None}


def test_files_in_dev_shm_are_judged_against_its_size(launch):
    needs.namespaces()
    own_shm = [*needs.NEW_PID_NAMESPACE, "sh", "-c", 'mount -t tmpfs -o size=256m shm /dev/shm && exec "$@"', "sh"]
    running = launch.run(*job("shm_files"), prefix=own_shm)
    metrics = running.wait_for_metrics(lambda m: m.value("container_leaking", resource="shm"))
    assert metrics.value("container_limit_bytes", resource="shm") == 256 * MIB
    assert 0 < metrics.value("container_time_to_limit_seconds", resource="shm") < 30
    assert metrics.value("process_leaking") == 0


def test_a_neighbour_that_fills_dev_shm_does_not_fail_the_job(launch):
    needs.namespaces()
    script = 'mount -t tmpfs -o size=1g shm /dev/shm || exit; "$0" "$1" shm_files & shift; "$@"; exit $?'
    beside_a_neighbour = [*needs.NEW_PID_NAMESPACE, "sh", "-c", script, *job()]
    running = launch.run("cat", options=["--fail-on-leak"], prefix=beside_a_neighbour, stdin=subprocess.PIPE)
    wait_for(lambda: select(running.report()["devices"], resource="shm", verdict="leaking"))
    assert the(running.report()["series"], resource="shm")["bytes"] == 0
    running.stdin.close()
    assert running.wait(60) == 0


def test_descriptors_are_counted(launch):
    target, agent = watch(launch, "descriptors")
    count = int(target.wait_for_output(r"ready (\d+)")[1])
    agent.wait_for_metrics(lambda m: m.value("process_open_fds") == count > 100)


def test_a_process_whose_first_thread_has_ended_is_still_measured(launch):
    target, agent = watch(launch, "main_thread_ends")
    target.wait_for_output("ready")
    assert agent.wait_for_metrics(lambda m: m.all("process_leaking")).value("process_memory_bytes") > 50 * MIB


def test_a_hostile_name_stays_text_and_arguments_stay_out(launch, tmp_path):
    script = tmp_path / os.fsdecode(b'a (b) "c"\n\xff\x1b[2J.py')
    script.symlink_to(job()[1])
    command = sys.executable, script, "renamed", 90, os.fsdecode(b") 1 \n\xff(")
    running = launch.run(
        "sh", "-c", '"$@"; true', "hunter2", *command, env={"TOKEN": "hunter2"}, options=["--record", "r"]
    )
    name = 'a (b) "c"???[2J.py'
    metrics = running.wait_for_metrics(lambda m: m.all("process_leaking", process=name))
    report = running.get("/report")
    os.killpg(running.pid, signal.SIGTERM)
    running.wait(30)
    assert name in running.output()
    assert "\x1b" not in running.output()
    assert "hunter2" not in metrics.text + report + running.output() + (tmp_path / "r").read_text()


def test_series_go_with_their_process_and_the_agent_stays(launch):
    target, agent = watch(launch, "flat")
    agent.wait_for_metrics(lambda m: m.all("process_memory_bytes"))
    target.kill()
    metrics = agent.wait_for_metrics(lambda m: not m.all("process_memory_bytes"))
    assert f'"{target.pid}"' not in metrics.text
    assert (metrics.all("container_memory_bytes"), agent.get("/healthz")) == ([], "ok\n")
    agent.terminate()
    assert agent.wait(30) == 0


def test_a_scrape_takes_no_sample(launch):
    _, agent = watch(launch, "leak", options=["--interval", "1h"])
    agent.wait_for_metrics(lambda m: m.all("process_memory_bytes"))
    # NVML's first answer may bring one more.
    assert len({agent.metrics().value("last_sample_timestamp_seconds") for _ in range(30)}) <= 2


def test_an_agent_watches_its_whole_namespace_but_itself(launch, driver):
    needs.namespaces()
    beside_a_job = [*needs.NEW_PID_NAMESPACE, "sh", "-c", '"$0" "$1" flat & shift; exec "$@"', *job()]
    agent = launch.agent(prefix=beside_a_job, env=driver.env)
    metrics = agent.wait_for_metrics(lambda m: m.all("process_leaking") and m.value("source_up", source="nvml"))
    assert [sample.labels["process"] for sample in metrics.all("process_memory_bytes")] == ["job.py"]


def test_refused_reads_leave_memory_watched_and_are_explained(launch):
    """From a user namespace of its own, an agent has no rights over the job, as a sidecar with another UID has none."""
    needs.namespaces()
    target = launch(*job("idle_forks"))
    target.wait_for_output("ready")
    agent = launch.agent("--pid", target.pid, prefix=["unshare", "--user"])
    metrics = agent.wait_for_metrics(lambda m: len(m.all("process_leaking")) == 5)
    assert metrics.value("container_memory_basis", basis="upper-bound") == 1
    assert metrics.value("source_up", source="procfs") == 1
    doctor = subprocess.run(["unshare", "--user", *MEMSLOPE, "doctor", "--pid", str(target.pid)], capture_output=True)
    said = " ".join(doctor.stdout.decode().split())
    assert "Processes: 5." in said
    assert "their ranks are unknown. Fix:" in said
    assert "their page maps cannot be read. Fix: Give the job a cgroup of its own: systemd-run" in said
    wait_for(lambda: "The total is an upper bound" in agent.output())


def test_an_orphan_that_was_never_seen_with_its_parent_is_found(launch):
    target = launch("sh", "-c", 'read -r _; ("$@" &); sleep 60', "sh", *job("flat"), stdin=subprocess.PIPE)
    agent = launch.agent("--pid", target.pid, "--interval", "1")
    agent.wait_for_metrics(lambda m: m.all("process_memory_bytes"))
    target.stdin.close()
    agent.wait_for_metrics(lambda m: m.all("process_memory_bytes", process="job.py"))
