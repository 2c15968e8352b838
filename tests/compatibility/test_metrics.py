"""/metrics and /report, for agents that have replayed a recording."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility import adapter
from tests.compatibility.golden_files import GOLDEN, assert_compatible, load, read_text, same_number

TAKEN = 1_800_000_000.25
WORKLOAD = {"workload": 'fine "tune"\\\nü', "workload_kind": "PyTorchJob"}
FREE_LABELS = {"memslope_build_info": {"version"}, "memslope_container_diagnosis_info": {"evidence", "next_step"}}
"""These must be there, with any text."""


def agent(recording, sustain=8, **settings):
    return adapter.agent_snapshot(GOLDEN / "recordings" / recording, sustain=sustain, taken=TAKEN, **settings)


def sidecar(**settings):
    return agent("pod.jsonl.gz", max_processes=6, labels=WORKLOAD, pod_uid="uid-0", **settings)


def node(**settings):
    def pod(name, recording, sources=None, **labels):
        labels = {"namespace": "ml", "pod": name, "workload": name, "workload_kind": "Job", **labels}
        return agent(recording, labels=labels, pod_uid=f"uid-{name}", sources=sources)

    pods = [pod("leaking", "recording-v1.jsonl", action="ignore"), pod("gpu-only", "gpu-only.jsonl.gz", ["nvml"])]
    return adapter.node_snapshot(pods, taken=TAKEN, **settings)


STATES = {
    "sidecar": sidecar,
    "sidecar-stalled": lambda: sidecar(stalled=True),
    "no-sample-yet": lambda: adapter.agent_snapshot(None, sustain=8, taken=None),
    "blind": lambda: agent("blind.jsonl"),
    "cause-unknown": lambda: agent("agent.jsonl", sustain=6),
    "node": node,
    "node-stalled": lambda: node(stalled=True),
}


def parse(text):
    """The type of each family, and the value of each of its series."""
    types, values = {}, {}
    for family in text_string_to_metric_families(text):
        assert family.name not in types, f"{family.name} is on the page twice"
        types[family.name], values[family.name] = family.type, {}
        for sample in family.samples:
            free = FREE_LABELS.get(sample.name, ())
            labels = {name: bool(value) if name in free else value for name, value in sample.labels.items()}
            series = (sample.name, *sorted(labels.items()))
            assert series not in values[family.name], f"{series} is on the page twice"
            values[family.name][series] = sample.value
    return types, values


@pytest.fixture(scope="module")
def released_families():
    return {family for state in STATES for family in parse(read_text(GOLDEN / f"metrics/{state}.prom"))[0]}


@pytest.mark.parametrize("state", STATES)
def test_metrics_page(state, released_families):
    status, text = adapter.get(STATES[state](), "/metrics")
    assert status == 200
    types, values = parse(text)
    released_types, released_values = parse(read_text(GOLDEN / f"metrics/{state}.prom"))
    assert {family: types.get(family) for family in released_types} == released_types
    # This includes the families that the release leaves out of this page, such as sizes from a stalled agent.
    for family in sorted(released_families):
        actual, released = values.get(family, {}), released_values.get(family, {})
        assert actual.keys() == released.keys(), family
        for series, value in released.items():
            assert same_number(actual[series], value), series
            assert actual[series] == value or not value.is_integer() or "slope" in family, series


@pytest.mark.parametrize("state", STATES)
def test_report_and_health(state):
    assert_compatible(other_routes(STATES[state]()), load("routes.json.gz")[state])


def other_routes(snapshot):
    status, text = adapter.get(snapshot, "/report")
    report = json.loads(text) if status == 200 else None
    return {"healthz_status": adapter.get(snapshot, "/healthz")[0], "report_status": status, "report": report}
