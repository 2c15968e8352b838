import pytest

from memslope.collectors.process.identity import process_name
from memslope.model.samples import Details
from tests.support.fake_proc import MIB, OWN_PID, reading, readings, reasons


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python3 train.py --token SECRET", "train.py"),
        ("/opt/conda/bin/python3.11 -u -W ignore -X dev /src/train.py", "train.py"),
        ("python -um pkg.train", "pkg.train"),
        ("python -mpkg.train", "pkg.train"),
        ("python -Werror::UserWarning train.py", "train.py"),
        ("python /venv/bin/torchrun --nproc-per-node 2 train.py", "torchrun"),
        ("python -c token='SECRET'", "python"),
        ("python - SECRET", "python"),
        ("python", "python"),
        ("julia --project=. --token SECRET fit.jl", "fit.jl"),
        ("node --token SECRET", "node"),
        ("java -cp lib -jar /app/trainer.jar SECRET", "trainer.jar"),
        ("bash -eu /jobs/start.sh", "start.sh"),
        ("bash -c SECRET/x.sh", "bash"),
        ("-bash", "bash"),
        ("./native_loop --key=a/SECRET", "native_loop"),
    ],
)
def test_a_name_is_the_script_and_never_an_argument(command, name):
    assert process_name(command.encode().split(), b"comm") == name


def test_a_process_title_may_hold_arguments_so_the_kernels_name_is_used():
    assert process_name([b"trainer --key a/SECRET"], b"trainer") == "trainer"
    assert process_name([b"train --key=SECRET", b"x"], b"train --key=SEC") == "train"
    assert process_name([b"https://host/SECRET"], b"train") == "train"
    assert process_name([], b"\x1b[2J\xff") == "?[2J?"


def roles(sample):
    return {r.subject.pid: (r.subject.role, r.subject.rank) for r in readings(sample, scope="process")}


def test_torchrun_in_a_pod_that_has_a_rank_of_its_own(proc):
    pod = {"RANK": 1}
    proc.add(1, "/pause")
    proc.add(10, "sh", "-c", "torchrun train.py | tee log", env=pod)
    proc.add(11, "python", "/bin/torchrun", "train.py", parent=10, env=pod)
    proc.add(12, "tee", "log", parent=10, env=pod)
    proc.add(13, "python", "-u", "train.py", parent=11, env={"RANK": 9, "LOCAL_RANK": 1})
    proc.add(14, "python", "-u", "train.py", parent=13, forked=True, env={"RANK": 9, "LOCAL_RANK": 1})
    proc.add(15, "/bin/wandb-core", parent=13, env={"RANK": 9, "LOCAL_RANK": 1})
    assert roles(proc.sampler().take()) == {
        10: ("launcher", None),
        11: ("launcher", None),
        12: ("other", None),
        13: ("rank", 9),
        14: ("worker", 9),
        15: ("other", 9),
    }


def test_ranks_that_the_first_one_starts(proc):
    proc.add(10, "python", "train.py", env={"SLURM_PROCID": 0})
    proc.add(11, "python", "train.py", parent=10, env={"SLURM_PROCID": 0, "LOCAL_RANK": 1})
    assert roles(proc.sampler().take()) == {10: ("rank", 0), 11: ("rank", 1)}


def test_a_spawned_worker_takes_its_parents_name(proc):
    proc.add(10, "python", "train.py")
    proc.add(11, "python", "-c", "from multiprocessing.spawn import spawn_main; spawn_main()", parent=10)
    assert reading(proc.sampler().take(), scope="process", role="worker").subject.name == "train.py"


def test_without_the_environment_a_rank_has_no_number(proc):
    proc.add(10, "python", "-m", "torch.distributed.run")
    proc.add(11, "python", "train.py", parent=10)
    (proc.root / "11/environ").unlink()
    sample = proc.sampler().take()
    assert roles(sample)[11] == ("rank", None)
    assert "environment-refused" in reasons(sample)


def test_an_exec_changes_the_name_but_not_the_series(proc):
    proc.add(10, "bash", "start.sh")
    sampler = proc.sampler()
    before = reading(sampler.take(), scope="process")
    proc.set(10, arguments=("python", "train.py"), comm="python")
    after = reading(sampler.take(), scope="process")
    assert (after.key, after.subject.name, after.subject.role) == (before.key, "train.py", "main")


def test_a_reused_pid_is_another_series(proc):
    proc.add(10, "python", "train.py")
    sampler = proc.sampler()
    before = reading(sampler.take(), scope="process")
    proc.kill(10)
    proc.add(10, "python", "train.py", started=5000)
    assert reading(sampler.take(), scope="process").key != before.key


def test_a_target_keeps_its_orphans_and_ignores_the_rest(proc):
    proc.add(1, "init")
    proc.add(10, "python", "train.py", parent=1)
    proc.add(11, "helper", parent=10)
    proc.add(20, "neighbour", parent=1)
    proc.set(OWN_PID, parent=10)
    sampler = proc.sampler(pid=10)
    assert roles(sampler.take()).keys() == {10, 11}
    proc.kill(10)
    proc.set(11, parent=1)
    proc.add(10, "newcomer", parent=1, started=5000)
    proc.add(12, "helper", parent=11)
    assert roles(sampler.take()).keys() == {11, 12}


@pytest.mark.parametrize("comm", ["a) S 1 (b", "two words", "new\nline", ") ", ""])
def test_any_kernel_name_leaves_the_other_fields_intact(proc, comm):
    proc.add(10, "x", comm=comm, parent=7, started=123)
    stat = proc.procfs.stat(10)
    assert (stat.comm.decode(), stat.parent, stat.started) == (comm, 7, 123)


@pytest.mark.parametrize("name", ["stat", "status", "cmdline", "environ", "cgroup", "mountinfo", "smaps_rollup"])
@pytest.mark.parametrize("content", [None, b""])
def test_a_process_that_vanishes_at_any_read_costs_nothing_else(proc, name, content):
    proc.add(10, "python", "train.py")
    proc.add(11, "python", "train.py", parent=10, forked=True)
    path = proc.root / "11" / name
    path.unlink() if content is None else path.write_bytes(content)
    assert reading(proc.sampler().take(), scope="process", pid=10).bytes == 10 * MIB


def test_what_is_judged_leaves_out_file_pages(proc):
    proc.add(10, "train", anonymous=100 * MIB, shared=20 * MIB, swap=3 * MIB, file=700 * MIB)
    found = reading(proc.sampler().take(), scope="process")
    assert found.bytes == 123 * MIB
    assert found.details == Details(anonymous=100 * MIB, shared=20 * MIB, swap=3 * MIB, file=700 * MIB)


def test_a_kernel_with_one_resident_figure_is_named_as_a_gap(proc):
    proc.add(10, "train")
    proc.write(proc.root / "10/status", "Name:\ttrain\nVmRSS:\t2048 kB\n")
    sample = proc.sampler().take()
    assert (reading(sample, scope="process").bytes, reading(sample, scope="process").details) == (2 * MIB, Details())
    assert "kinds-unknown" in reasons(sample)


def test_processes_beyond_the_descriptor_limit_are_still_read(proc):
    proc.procfs.descriptor_budget = 0
    proc.add(10, "train")
    sampler = proc.sampler()
    sampler.take()
    proc.set(10, anonymous=50 * MIB)
    assert reading(sampler.take(), scope="process").bytes == 50 * MIB
