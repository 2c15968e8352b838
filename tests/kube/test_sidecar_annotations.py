"""A sidecar as the injector sets it up, on a /proc tree, while its pod's annotations change."""

from types import SimpleNamespace

import pytest

from memslope.cli import agent as agent_command
from memslope.cli.options import TUNABLE
from memslope.kube.sidecar import daemon
from tests.support.fake_node import annotated
from tests.support.fake_proc import GIB
from tests.support.pods import injected, pod, sidecar, variables

CHART = {"MEMSLOPE_INTERVAL": "7s", "MEMSLOPE_SUSTAIN": "20m", "MEMSLOPE_WARMUP": "1m"}
CHARTS_OPTIONS = {
    "interval": 7,
    "sustain": 1200,
    "expect_growth": 0,
    "own_gpus": {"auto"},
    "warmup": 60,
    "deadline": None,
}
TEXTS = {"interval": "2", "sustain": "1h", "expect_growth": "2Gi", "own_gpus": "0, 1", "warmup": "0", "deadline": "2h"}
PODS_OPTIONS = {
    "interval": 2,
    "sustain": 3600,
    "expect_growth": 2 * GIB,
    "own_gpus": {"0", "1"},
    "warmup": 0,
    "deadline": 7200,
}


@pytest.fixture
def start(proc, tmp_path, monkeypatch):
    """Gives a function that starts the sidecar of a pod that was created with some annotations."""
    running = SimpleNamespace()
    monkeypatch.setattr(agent_command, "ignore_job_signals", lambda: None)
    monkeypatch.setattr(daemon, "Procfs", lambda: proc.procfs)
    monkeypatch.setattr(daemon, "run_daemon", lambda loop, monitor, _: vars(running).update(loop=loop, monitor=monitor))
    for name in "uid", "name", "labels":
        proc.write(tmp_path / "pod" / name, "a")

    def start_sidecar(texts, *, mounts_annotations=True):
        created = injected(pod(metadata=annotated(**texts)), variables=CHART, tunable=TUNABLE)
        items = next(volume["downwardAPI"]["items"] for volume in created["spec"]["volumes"] if "downwardAPI" in volume)

        def annotate(**texts):
            """As the kubelet does it. Returns the options that then hold."""
            fields = {f"metadata.annotations['{key}']": text for key, text in annotated(**texts)["annotations"].items()}
            for item in items if mounts_annotations else ():
                if (field := item.get("fieldRef", {}).get("fieldPath", "")).startswith("metadata.annotations"):
                    proc.write(tmp_path / "pod" / item["path"], fields.get(field, ""))
            if vars(running):
                running.loop.between_steps()
                running.monitor.step()
                settings = running.monitor.settings
                return {name: (settings._asdict() | settings.sampling._asdict())[name] for name in TEXTS}
            return None

        annotate(**texts)
        for name, value in variables(sidecar(created)).items():
            monkeypatch.setenv(name, value)
        arguments = [f"--sidecar={tmp_path / 'pod'}", f"--state={tmp_path / 'state'}"]
        agent_command._as_sidecar(agent_command.agent.make_context("agent", arguments).params)
        running.annotate = annotate
        return running

    yield start_sidecar
    running.monitor.close()
    running.monitor.sampler.close()


def test_each_option_can_be_added_and_removed(start):
    running = start({})
    assert {name.replace("_", "-") for name in TEXTS} == TUNABLE.keys()
    for name, text in TEXTS.items():
        assert running.annotate(**{name: text}) == CHARTS_OPTIONS | {name: PODS_OPTIONS[name]}
        assert running.loop._interval == running.monitor.settings.sampling.interval
    assert running.annotate() == CHARTS_OPTIONS


def test_one_that_the_pod_was_created_with_goes_back_to_the_charts_value(start):
    running = start(TEXTS)
    assert (running.annotate(**TEXTS), running.annotate()) == (PODS_OPTIONS, CHARTS_OPTIONS)


def test_without_the_files_the_variables_hold(start):
    assert start(TEXTS, mounts_annotations=False).annotate() == PODS_OPTIONS


def test_a_bad_value_counts_as_none_and_is_logged_once(start, caplog):
    running = start({"sustain": "1h"})
    assert running.annotate(sustain="soon\n\x1b") == CHARTS_OPTIONS
    assert running.annotate(sustain="soon\n\x1b", deadline="2h") == CHARTS_OPTIONS | {"deadline": 7200}
    assert caplog.text.count("memslope.io/sustain is ignored") == 1


def test_a_file_that_cannot_be_read_changes_nothing(start, tmp_path):
    running = start(TEXTS)
    (tmp_path / "pod/annotations/sustain").unlink()
    running.loop.between_steps()
    assert running.monitor.settings.sustain == 3600
