import os
import shutil
import time
from pathlib import Path

import pytest

from memslope.agent import state
from memslope.agent.replay import Restoration
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.sampler import Clock, SamplerSettings
from memslope.model.samples import Sample
from tests.support import shapes
from tests.support.findings import GIB, MIB, play, process, total

SETTINGS = Settings(SamplerSettings(interval=1), sustain=120)


@pytest.fixture(autouse=True)
def _log_everything(caplog):
    caplog.set_level("INFO")


def leak(second):
    return [total(GIB + second * MIB), process(7, GIB + second * MIB)]


def restored(directory, settings=SETTINGS):
    analyzer, clock = Analyzer(settings.sustain), Clock()
    Restoration(StateStore(str(directory), settings), analyzer, clock).advance()
    return analyzer, clock


def keep(directory, seconds):
    store = StateStore(str(directory), SETTINGS)
    last = play(Analyzer(SETTINGS.sustain), seconds, leak, store)[-1]
    store.close()
    return last


def test_a_leak_is_a_leak_at_the_first_sample(tmp_path):
    before = keep(tmp_path, 600).shown[0].assessment
    analyzer, clock = restored(tmp_path)
    assert clock.read() == pytest.approx(600, abs=30)
    after = analyzer.add(Sample(605.0, leak(605))).shown[0].assessment
    assert (after.verdict, after.slope) == ("leaking", pytest.approx(before.slope))
    assert after.onset == pytest.approx(before.onset, abs=10)


@pytest.mark.parametrize("shape", shapes.LEAKS + shapes.HEALTHY, ids=lambda shape: shape.__name__)
def test_a_restart_leaves_the_verdict(tmp_path, shape):
    rows = shapes.generate(shape, 1)
    settings = SETTINGS._replace(sampling=SamplerSettings(rows[1][0] - rows[0][0]), sustain=shapes.SUSTAIN)
    analyzer, store = Analyzer(settings.sustain), StateStore(str(tmp_path), settings)
    samples = [Sample(float(when), [total(size, limit=2**50)]) for when, size in rows]
    for sample in samples[:-20]:
        store(sample, analyzer.add(sample))
    successor = restored(tmp_path, settings)[0]
    verdicts = [(analyzer.add(sample).verdict, successor.add(sample).verdict) for sample in samples[-18:]]
    assert [new == "leaking" for _, new in verdicts] == [old == "leaking" for old, _ in verdicts]


def test_it_stays_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "_FILE_BYTES", 4096)
    monkeypatch.setattr(state, "_TOTAL_BYTES", 4 * 4096)
    keep(tmp_path, 6000)
    assert 3 * 4096 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 4.5 * 4096
    assert restored(tmp_path)[0].add(Sample(6001.0, leak(6001))).verdict == "leaking"


def test_damage_costs_only_its_file(tmp_path, caplog):
    keep(tmp_path, 600)
    (tmp_path / "history-0.jsonl").write_bytes(os.urandom(500))
    (tmp_path / "history-2.jsonl").mkdir()
    with (tmp_path / "history-1.jsonl").open("a") as file:
        file.write('{"t":700,"se')
    analyzer, _ = restored(tmp_path)
    assert analyzer.add(Sample(605.0, leak(605))).verdict == "leaking"
    assert ["is lost" in line for line in caplog.messages] == [True, True, False]


def test_a_clock_that_was_set_back(tmp_path, monkeypatch):
    keep(tmp_path, 600)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    assert 595 < restored(tmp_path)[1].read() < 660


def test_a_place_that_cannot_be_written_is_logged_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    keep(tmp_path / "file/below", 100)
    [record] = caplog.records
    assert (record.levelname, "cannot keep history" in record.message) == ("WARNING", True)


def test_history_of_version_1(tmp_path, caplog):
    shutil.copy(Path(__file__).parents[1] / "traces/recording-v1.jsonl", tmp_path / "history-1.jsonl")
    restored(tmp_path)
    assert caplog.messages == ["going on with the history that was kept"]


@pytest.mark.parametrize("any_user", [False, True])
def test_only_a_sidecars_directory_is_open_to_other_users(tmp_path, any_user):
    store = StateStore(str(tmp_path / "state"), SETTINGS, any_user=any_user)
    Restoration(store, Analyzer(SETTINGS.sustain), Clock()).advance()
    assert bool((tmp_path / "state").stat().st_mode & 0o002) is any_user
