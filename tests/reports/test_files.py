"""The file of --report: whole or not at all, whatever the path leads to."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from memslope.console import Console
from memslope.reports import files
from memslope.reports.files import save_report
from tests.support.needs import need

# The paths are a file, a link to it, a new name, and a file that is mounted on its own and so cannot be replaced.
ON_A_SMALL_DISK = """
import os, subprocess
from memslope.console import Console
from memslope.reports.files import save_report

subprocess.run("mount -t tmpfs -o size=64k none disk && cd disk && echo good | tee r.json host.json >mounted.json"
               " && ln -s r.json link.json && mount --bind host.json mounted.json", shell=True, check=True)
os.chdir("disk")
for name in "r.json", "link.json", "new.json", "mounted.json":
    assert not save_report(name, "x" * 100_000, Console())
assert sorted(os.listdir()) == ["host.json", "link.json", "mounted.json", "r.json"]
assert {open(name).read() for name in os.listdir()} == {"good\\n"}
assert save_report("mounted.json", "new", Console()) and open("host.json").read() == "new"
"""


def test_a_full_disk_leaves_what_was_there_and_says_so(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    need(subprocess.run([*unshare, "true"]).returncode == 0, "a mount namespace")
    (tmp_path / "disk").mkdir()
    done = subprocess.run(
        [*unshare, sys.executable, "-c", ON_A_SMALL_DISK], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("No space left on device") == 4
    assert done.stderr.count("still the earlier one") == 3


def test_a_replaced_report_keeps_its_link_and_its_mode(tmp_path):
    target, link = tmp_path / f"{'r' * 245}.json", tmp_path / "link.json"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target.name)
    assert save_report(str(link), "new", Console())
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode), link.is_symlink()) == ("new", 0o600, True)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_fifo_is_written_to_and_not_waited_for_without_end(tmp_path, monkeypatch, capfd):
    os.mkfifo(fifo := tmp_path / "r.json")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(fifo.read_text)
        assert save_report(str(fifo), "x" * 200_000, Console())
        assert len(read.result()) == 200_000
    monkeypatch.setattr(files, "_READER_SECONDS", 0)
    assert not save_report(str(fifo), "x", Console())
    assert ("no process reads from it" in capfd.readouterr().err, fifo.is_fifo()) == (True, True)


@pytest.mark.parametrize(("device", "saved"), [("/dev/null", True), ("/dev/full", False)])
def test_a_device_is_written_to(tmp_path, device, saved):
    # Through a descriptor, so that no fault here could replace the device itself.
    with open(device, "w") as opened:
        (tmp_path / "r.json").symlink_to(f"/dev/fd/{opened.fileno()}")
        assert save_report(str(tmp_path / "r.json"), "x", Console()) is saved
