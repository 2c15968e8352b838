import json
import random

import pytest

from tests.support.live import GIB, memslope


@pytest.fixture
def run(tmp_path):
    """A file of a job that loses `step` bytes in each round of 10 s."""

    def write(name, step, rounds=40, header="seconds,bytes"):
        rng = random.Random(name)
        rows = (f"{t},{GIB + step * (t // 10) + rng.gauss(0, 1e6):.0f}\n" for t in range(10 * rounds))
        (tmp_path / name).write_text(f"{header}\n{''.join(rows)}")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("before", "after", "outcome", "change", "words"),
    [
        (600e6, 500e6, "improved", -0.17, "improved: 17% slower, still leaking."),
        (600e6, 0, "fixed", -1, "fixed: memory no longer grows."),
        (600e6, 605e6, "unchanged", 0, "still leaking."),
        (500e6, 600e6, "worse", 0.2, "% faster, still leaking."),
        (0, 500e6, "worse", None, "it was stable, and is now leaking."),
        (0, 0, "unchanged", None, "neither run leaks."),
    ],
)
def test_outcomes(run, before, after, outcome, change, words):
    files = run("before", before), run("after", after)
    result = json.loads(memslope("compare", "--json", *files).stdout)
    assert (result["outcome"], result["change"]) == (outcome, pytest.approx(change, abs=0.015))
    assert (result["before"]["source"], result["after"]["source"]) == tuple(map(str, files))
    done = memslope("compare", "--fail-on-leak", *files)
    assert words in done.stdout.splitlines()[0]
    assert done.returncode == (3 if after else 0)


def test_both_rates_come_with_intervals_that_hold(run):
    result = json.loads(memslope("compare", "--json", run("before", 600e6), run("after", 500e6)).stdout)
    for series, rate in (result["before"], 60e6), (result["after"], 50e6):
        low, high = series["slope_interval_bytes_per_second"]
        assert 0.9 * rate < low <= rate <= high < 1.1 * rate
        assert (series["step_bytes"], series["step_period_seconds"]) == pytest.approx((10 * rate, 10), rel=0.05)


def test_a_saved_report_stands_for_its_run_and_a_short_run_gets_a_warning(run, tmp_path):
    memslope("analyze", "--report", tmp_path / "before.json", run("before", 600e6))
    assert "run it longer" in memslope("compare", tmp_path / "before.json", run("after", 0, rounds=3)).stdout


def test_a_leak_that_moved_is_no_fix(tmp_path):
    for name, line in ("before", "{t},{grown},4096\n"), ("after", "{t},4096,{grown}\n"):
        rows = (line.format(t=t, grown=4096 + 10 * t) for t in range(400))
        (tmp_path / name).write_text("seconds,rank 0 MiB,rank 1 MiB\n" + "".join(rows))
    result = json.loads(memslope("compare", "--json", tmp_path / "before", tmp_path / "after").stdout)
    assert (result["outcome"], result["after"]["name"]) == ("unchanged", "rank 1 MiB")


def test_too_few_samples_prove_nothing(run, tmp_path):
    (tmp_path / "after").write_text("seconds,bytes\n0,1000\n1,1000\n")
    done = memslope("compare", run("before", 600e6), tmp_path / "after")
    assert (done.returncode, done.stderr) == (2, "memslope: cannot compare: AFTER has too few samples for a verdict\n")


def test_analyze_reads_a_pipe_and_honours_expected_growth(run):
    content = run("leak", 100e6).read_text()
    assert memslope("analyze", "--fail-on-leak", "-", input=content).returncode == 3
    done = memslope("analyze", "--fail-on-leak", "--expect-growth", "20Gi", "--limit", "8Gi", "-", input=content)
    assert (done.returncode, "not by more than was expected" in done.stdout) == (0, True)
    assert "short of the limit of 8.0 GiB" in done.stdout


def test_a_report_never_replaces_its_input(run):
    path = run("run.json", 0)
    assert "also an input" in memslope("analyze", "--report", path, path).stderr
    assert path.read_text().startswith("seconds")


def test_a_restart_is_no_fix(run, tmp_path):
    (tmp_path / "after").write_text(
        "seconds,bytes\n" + "".join(f"{t},{GIB + t % 190 * 120_000_000}\n" for t in range(400))
    )
    result = json.loads(memslope("compare", "--json", run("before", 600e6), tmp_path / "after").stdout)
    assert (result["outcome"], result["change"]) == ("worse", pytest.approx(1, abs=0.05))
