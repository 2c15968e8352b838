"""When each verdict is reached, and with which figures, for recorded and generated series."""

from collections import defaultdict
from itertools import groupby, pairwise

import pytest

from tests.compatibility import adapter
from tests.compatibility.golden_files import GOLDEN, assert_compatible, cli_json, load
from tests.support import shapes

GIB = 2**30
LIMIT = 256 * GIB
RECORDINGS, SHAPES = load("timelines/recordings.json.gz"), load("timelines/shapes.json.gz")
IDENTITY = ("scope", "resource", "name", "pid", "owner_pid", "container", "gpu")
FIGURES = ("slope_bytes_per_second", "onset_seconds", "seconds_to_limit")

CORRECTED_SHAPES = {
    # A ramp that has gone flat is cleared sooner.
    "filling_cache": {0, 1, 2, 3, 4, 5, 7, 8, 10},
    "released": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10},
    "quick_waves": {3},
    "waves": {1, 2, 4},
    # Growth that has slowed has its new rate sooner.
    "two_rates": {0, 1, 2, 5, 8, 9},
    "leak_after_warm_up": {0, 1, 3, 10},
    "quick_warm_up": {3, 4, 8, 10},
    "slow_warm_up": {0, 3, 7, 8, 10},
    # Two like, very large steps are `growing`.
    "few_steps": {0, 1, 4, 8},
    # A pause or a burst is treated differently: it delays the call, keeps the onset, or does not become the rate.
    "steady": {8},
    "late": {3},
    "random_staircase": {0, 4, 10},
    "staircase_of_bursts": {1, 3, 4, 6, 10},
    "leak_under_sawtooth": {6, 7},
    "leak_under_epoch_ramps": {5, 6},
    "leak_under_spikes": {8},
    "leak_under_evaluations": {3, 11},
    "leak_under_wandering": {7},
    "epoch_ramps": {8},
}
"""The seeds of each shape whose timeline has been corrected since the release."""
CORRECTED_RECORDINGS = {("unreset_metric-fixed.jsonl.gz", "8")}
"""With this sustain, a burst of the start-up was the rate for a moment."""


def recording_timelines(name, sustain):
    """For each series: every change of verdict, staircase or cause, a checksum of its figures, and its last state."""
    found = defaultdict(lambda: {"changes": [], "sums": dict.fromkeys(FIGURES, 0.0)})
    for time, report in adapter.replay(GOLDEN / "recordings" / name, sustain):
        for series in report["series"] + report["devices"]:
            timeline = found[" ".join(str(series[key]) for key in IDENTITY)]
            state = [series["verdict"], series["step_bytes"] is not None, series["cause"]]
            state += [[lead["cause"] for lead in series["likely_causes"]], [a["verdict"] for a in series["allocators"]]]
            _note_change(timeline["changes"], time, state)
            for key in FIGURES:
                timeline["sums"][key] += series[key] or 0
            timeline["last"] = series
    return dict(found)


def generated_rows(shape, seed, scale=1, pause=False, every=1):
    rows = shapes.generate(getattr(shapes, shape), seed)[::every]
    if pause:
        del rows[len(rows) // 2 : len(rows) * 6 // 10]
    return [(round(time, 3), round(value * scale)) for time, value in rows]


def shape_timeline(rows, sustain=600, expected_growth=0):
    """Every change of verdict or staircase, a checksum of each figure over all samples, and the last state."""
    changes, sums = [], defaultdict(float)
    for (time, _), found in zip(rows, adapter.detect(rows, sustain, expected_growth, LIMIT), strict=True):
        _note_change(
            changes, time, [found["verdict"], found["step_bytes"] is not None, found["within_expected_growth"]]
        )
        for key, value in found.items():
            if key != "verdict":
                sums[key] += value or 0
    return {"changes": changes, "sums": dict(sums), "last": found}


def finished_runs(names, directory):
    """`memslope analyze` of one CSV file for each shape."""
    for name in names:
        rows = "".join(f"{time},{value}\n" for time, value in generated_rows(name, 0))
        (directory / f"{name}.csv").write_text(f"seconds,rss_bytes\n{rows}")
    return cli_json("analyze", "--json", "--limit=256GiB", *(f"{name}.csv" for name in names), cwd=directory)


def assert_same_outcome(actual, released, sustain=600, **_):
    """A corrected timeline ends as the release's did, and is no worse on the way."""
    last, released_last = actual["last"], released["last"]
    assert last["verdict"] == released_last["verdict"]
    assert _times_called(actual) <= _times_called(released)
    assert last["first_leaking"] == pytest.approx(released_last["first_leaking"], abs=sustain / 2)
    if last["verdict"] == "leaking":
        assert last["onset"] <= released_last["onset"] + sustain / 10
        for figure in ("slope", "to_limit"):
            assert last[figure] == pytest.approx(released_last[figure], rel=0.01)
    else:
        assert _last_cleared(actual) <= _last_cleared(released)


def _times_called(timeline):
    return sum(verdict == "leaking" for verdict, _ in groupby(change[1] for change in timeline["changes"]))


def _last_cleared(timeline):
    return max((after[0] for before, after in pairwise(timeline["changes"]) if before[1] == "leaking"), default=0)


def _note_change(changes, time, state):
    if not changes or changes[-1][1:] != state:
        changes.append([time, *state])


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_sample_by_sample(name):
    for sustain, released in RECORDINGS[name].items():
        actual = recording_timelines(name, float(sustain))
        assert actual.keys() == released.keys()
        if (name, sustain) in CORRECTED_RECORDINGS:
            for key, timeline in actual.items():
                assert timeline.pop("sums") == pytest.approx(released[key]["sums"], rel=0.15)
            released = {
                key: {part: timeline[part] for part in ("changes", "last")} for key, timeline in released.items()
            }
        assert_compatible(actual, released)


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_sample_by_sample(shape):
    for case in SHAPES[shape]:
        print(case["input"], case["settings"])
        rows = generated_rows(shape, **case["input"])
        checksum = sum(value for _, value in rows)
        assert checksum == pytest.approx(case["input_sum"], rel=1e-10), "tests/support/shapes.py has changed"
        actual = shape_timeline(rows, **case["settings"])
        if case["input"]["seed"] in CORRECTED_SHAPES.get(shape, ()):
            assert_same_outcome(actual, case["timeline"], **case["settings"])
        else:
            assert_compatible(actual, case["timeline"])


def test_shapes_as_finished_runs(tmp_path):
    actual, released = finished_runs(list(SHAPES), tmp_path), load("timelines/finished-shapes.json.gz")
    for shape, series, released_series in zip(SHAPES, actual["series"], released["series"], strict=True):
        if 0 in CORRECTED_SHAPES.get(shape, ()):
            # `test_shape_sample_by_sample` holds these two times.
            del released_series["onset_seconds"], released_series["first_leaking_seconds"]
            if former := released_series["former_leak"]:
                for figure in ("bytes", "slope_bytes_per_second", "last_seconds", "slope_interval_bytes_per_second"):
                    assert series["former_leak"][figure] == pytest.approx(former.pop(figure), rel=0.03)
    assert_compatible(actual, released)


def test_recordings_as_finished_runs():
    report = cli_json("analyze", "--json", *RECORDINGS, cwd=GOLDEN / "recordings")
    assert_compatible(report, load("timelines/finished-recordings.json.gz"))
