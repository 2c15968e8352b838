"""`memslope run` under cgroup v2. Each test first checks with the kernel's own counters what happened."""

import re

import pytest

from tests.support.live import MIB, the

LIMIT_MIB = 128
KILLED = 137


def run(guest, program, option="--sustain=15s", **others):
    return guest.call("run_job", program=program, limit_mib=LIMIT_MIB, options=[option], **others)


def the_death(ended):
    assert ended["kernel"]["oom_kill"] == 1
    [death] = ended["report"]["deaths"]
    assert (death["kind"], death["name"], death["certain"]) == ("oom-kill", "train.py", True)
    assert "was OOM-killed" in ended["summary"]
    return death


@pytest.mark.parametrize(
    ("pattern", "program", "seconds"),
    [
        ("leak", "hold(30); leak(2)", 35),
        ("spike", "hold(50); sleep(40); spike(200)", 40),
        ("too-small", "leak(25)", 4),
    ],
    ids=["leak", "spike", "too-small"],
)
def test_a_job_that_meets_its_limit(guest, pattern, program, seconds):
    ended = run(guest, program)
    assert (ended["status"], ended["kernel"]["oom"]) == (KILLED, 1)
    death = the_death(ended)
    assert (death["pattern"], death["seconds"]) == (pattern, pytest.approx(seconds, rel=0.1, abs=1.5))
    assert ended["report"]["suggested_limit_bytes"] > LIMIT_MIB * MIB


def test_one_worker_is_killed_and_the_job_goes_on(guest):
    program = "hold(5); os.waitpid(worker(lambda: hold(40), lambda: sleep(40), lambda: spike(200)), 0); sleep(5)"
    ended = run(guest, program)
    assert ended["status"] == 0
    death = the_death(ended)
    assert (death["pid"], death["pattern"]) == (int(re.match(r"worker (\d+)", ended["output"])[1]), "spike")


def test_a_neighbour_fills_the_parent_cgroup(guest):
    """The kernel kills the largest process under the parent, which is the job."""
    ended = run(guest, "hold(80); sleep(100)", neighbour="sleep(30); leak(5, seconds=14)", parent_limit_mib=160)
    assert (ended["status"], ended["kernel"]["oom"], ended["parent"]["oom"]) == (KILLED, 0, 1)
    assert the_death(ended)["pattern"] == "neighbour"


def test_kill_9_is_no_death_though_a_neighbour_was_just_oom_killed(guest):
    ended = run(guest, "hold(20); sleep(10); kill_9()", neighbour="sleep(9); hold(300)", parent_limit_mib=160)
    assert (ended["status"], ended["kernel"]["oom_kill"], ended["parent"]["oom_kill"]) == (KILLED, 0, 1)
    assert ended["report"]["deaths"] == []
    assert "OOM-killed" not in ended["summary"]


def test_a_peak_between_samples_counts_and_the_kernels_mark_stays(guest):
    """The peak is in a worker that lives for less than a sample's interval, so that only the cgroup knows of it."""
    ended = run(guest, "hold(20); sleep(12.5); worker(lambda: spike(70)); sleep(10)", "--interval=5s")
    assert (ended["status"], ended["report"]["deaths"]) == (0, [])
    assert ended["kernel"]["peak"] > 90 * MIB
    job = the(ended["report"]["series"], scope="container", resource="host")
    assert 90 * MIB < job["peak_bytes"] <= ended["kernel"]["peak"]
    assert ended["report"]["suggested_limit_bytes"] > job["peak_bytes"]
