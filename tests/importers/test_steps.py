"""The training steps of a table or of a W&B history, beside its times or in their place."""

import io
import json

import pytest

from memslope.importers.table.reader import read_table
from memslope.importers.trace import ReadOptions, TraceError
from memslope.importers.wandb import read_wandb_list
from tests.support.live import MIB, memslope


def read(header, rows, **hints):
    text = "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])
    run = read_table(io.StringIO(text), ReadOptions(**hints))
    [trace] = run.traces
    return run, trace


@pytest.mark.parametrize("title", ["step", "Step", "global_step", "trainer/global_step", "iteration", "_step", "iter"])
def test_a_table_of_steps_alone_is_timeless(title):
    run, trace = read(f"{title},rss_mib", [(100 * row, 500 + row) for row in range(4)])
    assert (run.timeless, list(trace.times), list(trace.steps)) == (True, [0, 100, 200, 300], [0, 100, 200, 300])
    assert "read by its steps" in run.notes[-1]


@pytest.mark.parametrize(
    ("hints", "timeless", "times"),
    [
        ({"interval": 7}, False, [0, 7, 14]),
        ({"time_column": "step"}, True, [0, 100, 200]),
        ({"time_column": "step", "time_unit": 2}, False, [0, 200, 400]),
    ],
)
def test_options_can_give_steps_a_time(hints, timeless, times):
    run, trace = read("step,rss_mib", [(100 * row, 500 + row) for row in range(3)], **hints)
    assert (run.timeless, list(trace.times), list(trace.steps)) == (timeless, times, [0, 100, 200])


@pytest.mark.parametrize("title", ["step_time", "steps_per_second", "max_steps", "epoch"])
def test_other_columns_are_not_steps(title):
    run, trace = read(f"seconds,{title},rss_mib", [(row, row, 500) for row in range(4)])
    assert (run.timeless, trace.steps) == (False, None)


def test_the_global_step_is_preferred_and_one_that_keeps_restarting_is_refused():
    rows = [(row % 3, row, 500 + row) for row in range(30)]
    assert list(read("step,global_step,rss_mib", rows)[1].times) == list(range(30))
    with pytest.raises(TraceError, match="begin again"):
        read("step,loss,rss_mib", rows)


def test_missing_steps_and_values_leave_the_rest_in_line():
    rows = [(0, "", 1), (1, 10, 2), (2, 20, ""), (3, 30, 4), (4, "final", 5), (5, 50, 6)]
    _, trace = read("seconds,step,rss_mib", rows)
    assert (list(trace.times), list(trace.steps)) == ([0, 1, 3, 4, 5], [10, 10, 30, 30, 50])


def test_steps_stay_in_line_through_splicing_sorting_and_trimming():
    rows = [(row % 30, 10 * (row % 30), 1000 + row if row < 50 else 1) for row in range(60)]
    rows[3], rows[4] = rows[4], rows[3]
    _, trace = read("seconds,step,rss_mib", [*rows[:10], rows[9], *rows[10:]])
    assert (trace.splice_restarts(), trace.sort_by_time(), trace.drop_idle_end()) == (True, 0, True)
    found = list(zip(trace.times, trace.steps, trace.values, strict=True))
    assert found == [(row, 10 * row, (1000 + row) * MIB) for row in range(50)]


def test_a_wandb_history_has_its_steps():
    events = [{"_runtime": row, "_step": row, "trainer/global_step": 50 * row} for row in range(4)]
    events[1:3] = events[1], {"_runtime": 1.5, "system.proc.memory.rssMB": 1}, events[2]
    events[-1]["system.proc.memory.rssMB"] = 2
    run = read_wandb_list(io.StringIO(json.dumps(events)))
    assert (run.timeless, list(run.traces[0].times), list(run.traces[0].steps)) == (False, [1.5, 3], [50, 150])


@pytest.fixture
def by_steps(tmp_path):
    path = tmp_path / "steps.csv"
    path.write_text("step,rss_mib\n" + "".join(f"{step},{1000 + step // 10}\n" for step in range(0, 20_001, 100)))
    return path


def test_a_table_of_steps_is_reported_in_steps_and_never_in_seconds(by_steps, tmp_path):
    page = tmp_path / "report.html"
    said = memslope("analyze", by_steps, "--limit", "4000Mi", "--report", page).stdout
    for text in said, page.read_text():
        assert "+102 KiB a step" in text
        assert "near step 30,000" in text
        assert "iB/s" not in text
        assert "iB/h" not in text
    [series] = json.loads(memslope("analyze", by_steps, "--limit", "4000Mi", "--json").stdout)["series"]
    assert (series["verdict"], series["slope_bytes_per_second"], series["seconds_to_limit"]) == (
        "leaking",
        None,
        None,
    )
    assert (series["bytes_per_step"], series["step_at_limit"]) == pytest.approx((MIB / 10, 30_000), rel=0.01)


@pytest.mark.parametrize("command", [["analyze", "--sustain=1m"], ["analyze", "--deadline=1h"], ["compare", "FILE"]])
def test_what_needs_times_refuses_a_table_of_steps(by_steps, command):
    refused = memslope(*(by_steps if word == "FILE" else word for word in command), by_steps)
    assert refused.returncode != 0
    assert "steps but no times" in refused.stderr


@pytest.mark.parametrize(("epoch", "step_at_limit"), [(100, None), (1000, 700)])
def test_steps_that_count_within_each_epoch_are_not_the_runs(analyze, epoch, step_at_limit):
    rows = "".join(f"{10 * row},{row % epoch},{1000 + 10 * row}\n" for row in range(600))
    [series] = analyze(f"seconds,step,rss_mib\n{rows}", limit=8000 * MIB)["series"]
    assert (series["verdict"], series["step_at_limit"]) == ("leaking", step_at_limit)
