"""When each verdict is reached, and with which figures, for recorded and generated series."""

from collections import defaultdict

import pytest

from tests.compatibility import adapter
from tests.compatibility.golden_files import GOLDEN, assert_compatible, cli_json, load
from tests.support import shapes

GIB = 2**30
LIMIT = 256 * GIB
RECORDINGS, SHAPES = load("timelines/recordings.json.gz"), load("timelines/shapes.json.gz")
IDENTITY = ("scope", "resource", "name", "pid", "owner_pid", "container", "gpu")
FIGURES = ("slope_bytes_per_second", "onset_seconds", "seconds_to_limit")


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


def _note_change(changes, time, state):
    if not changes or changes[-1][1:] != state:
        changes.append([time, *state])


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_sample_by_sample(name):
    for sustain, released in RECORDINGS[name].items():
        actual = recording_timelines(name, float(sustain))
        assert actual.keys() == released.keys()
        assert_compatible(actual, released)


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_sample_by_sample(shape):
    for case in SHAPES[shape]:
        print(case["input"], case["settings"])
        rows = generated_rows(shape, **case["input"])
        checksum = sum(value for _, value in rows)
        assert checksum == pytest.approx(case["input_sum"], rel=1e-10), "tests/support/shapes.py has changed"
        assert_compatible(shape_timeline(rows, **case["settings"]), case["timeline"])


def test_shapes_as_finished_runs(tmp_path):
    assert_compatible(finished_runs(list(SHAPES), tmp_path), load("timelines/finished-shapes.json.gz"))


def test_recordings_as_finished_runs():
    report = cli_json("analyze", "--json", *RECORDINGS, cwd=GOLDEN / "recordings")
    assert_compatible(report, load("timelines/finished-recordings.json.gz"))
