"""Recordings, agent state, reports and comparisons that the release wrote."""

import json
import shutil
import time

import pytest

from tests.compatibility import adapter
from tests.compatibility.golden_files import GOLDEN, assert_compatible, cli_json, json_lines, load
from tests.support.live import job, memslope, select, wait_for

RECORDINGS = GOLDEN / "recordings"
COMPARISONS = {
    "fixed": ("recordings/kept_loss.jsonl.gz", "recordings/kept_loss-fixed.jsonl.gz"),
    "worse": ("recordings/rebuilt_model-fixed.jsonl.gz", "run-report.json"),
    "reports": ("run-report.json", "run-report.json"),
    "report-and-recording": ("run-report.json", "recordings/recording-v1.jsonl"),
}


def assert_same_recording(actual, released, varying=()):
    (header, *samples), (released_header, *released_samples) = json_lines(actual), json_lines(released)
    for key in "memslope", *varying:
        assert type(header[key]) is type(released_header.pop(key))
    assert_compatible(header, released_header)
    assert_compatible(samples, released_samples)
    # Each line holds only changes, so an added series or removal would change the meaning.
    for line, released_line in zip(samples, released_samples, strict=True):
        assert line.get("set", {}).keys() == released_line.get("set", {}).keys()
        assert line.get("gone") == released_line.get("gone")


@pytest.mark.parametrize("name", ["probe.jsonl", "kept_loss.jsonl.gz", "pod.jsonl.gz", "blind.jsonl"])
def test_a_recording_is_read_whole_and_written_the_same(name, tmp_path):
    adapter.copy_recording(RECORDINGS / name, tmp_path / "copy.jsonl")
    assert_same_recording(tmp_path / "copy.jsonl", RECORDINGS / name)


def test_a_recording_gives_the_report_of_its_run(tmp_path):
    result = memslope("analyze", "--fail-on-leak", "--report", tmp_path / "report.json", RECORDINGS / "probe.jsonl")
    assert result.returncode == 3, result.stderr
    released = load("run-report.json")
    for series in released["series"]:
        series["source"] = str(RECORDINGS / "probe.jsonl")
    assert_compatible(json.loads((tmp_path / "report.json").read_text()), released)


def test_a_live_recording_has_the_released_fields(launch, tmp_path):
    path = tmp_path / "live.jsonl"
    launch.run(*job("flat"), options=["--record", path])
    wait_for(lambda: path.exists() and '"scope":"process"' in path.read_text().rpartition("\n")[0])
    header, *samples = map(json.loads, path.read_text().split("\n")[:-1])
    released_header, released_sample = json_lines(RECORDINGS / "probe.jsonl")[:2]
    assert_compatible(_types(header), _types(released_header))
    process = select([fields for sample in samples for fields in sample.get("set", {}).values()], scope="process")[0]
    assert_compatible(_types(process), _types(select(released_sample["set"].values(), scope="process")[0]))


def _types(fields):
    return {name: type(value).__name__ for name, value in fields.items()}


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(GOLDEN / "state", tmp_path / "state")


def test_state_restores_the_leak(state):
    report = adapter.report_after_restart(state, RECORDINGS / "agent.jsonl")
    assert report["verdict"] == "leaking"
    assert_compatible(report, load("report-after-restart.json"))


def test_the_agent_goes_on_from_the_state(launch, state):
    header, *samples = json_lines(state / "history-1.jsonl")
    # As if the agent that wrote it had just stopped.
    header["started"] = time.time() - samples[-1]["t"]
    (state / "history-1.jsonl").write_text("".join(json.dumps(line) + "\n" for line in (header, *samples)))
    watched = launch(*job("flat", 90, 170))
    watched.wait_for_output("ready")
    agent = launch.agent("--pid", watched.pid, "--state", state, "--sustain", header["sustain"])
    [total] = wait_for(lambda: select(agent.report()["series"], scope="container", resource="host"))
    [released] = select(load("report-after-restart.json")["series"], scope="container", resource="host")
    # The watched job is flat, so only the history can tell of a leak.
    assert total["first_leaking_seconds"] == pytest.approx(released["first_leaking_seconds"])


def test_state_is_written_the_same(tmp_path):
    adapter.write_state(RECORDINGS / "agent.jsonl", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["history-1.jsonl"]
    varying = ("started", "boot", "uptime")
    assert_same_recording(tmp_path / "history-1.jsonl", GOLDEN / "state/history-1.jsonl", varying)


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparison(name):
    assert_compatible(cli_json("compare", "--json", *COMPARISONS[name]), load(f"comparisons/{name}.json"))
