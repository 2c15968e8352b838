"""A pod whose target labels change while it runs is one run."""

import pytest

from tests.importers.test_stored_diagnoses import END, named, saved, series
from tests.support.live import GIB, MIB, the

SIDECAR = {"job": "memslope-sidecar", "instance": "10.0.0.1:9847"}
NODE_AGENT = {"job": "memslope-node", "instance": "10.0.0.2:9847", "node": "gpu-1"}


def part(start, end, labels):
    return [
        series("container_memory_bytes", lambda t: GIB + t * MIB, start, end, **labels),
        series("container_limit_bytes", lambda t: 64 * GIB, start, end, **labels),
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SIDECAR, SIDECAR | {"node": "gpu-1", "team": "vision"}),
        (SIDECAR | {"action": "ignore"}, SIDECAR),
        (NODE_AGENT, NODE_AGENT | {"instance": "10.0.0.3:9847"}),
    ],
)
def test_the_leak_keeps_its_whole_length_and_its_earlier_cause(analyze, before, after):
    report = analyze(saved(*part(6900, END, after), *part(0, 6900, before), named(end=6900, **before)))
    found = the(report["series"])
    assert (found["name"], found["verdict"], found["holder"]) == ("ml/t-0/trainer", "leaking", "rows")
    assert (found["limit_bytes"], found["last_seconds"]) == (64 * GIB, END - 30)


@pytest.mark.parametrize(
    ("first", "start", "second"),
    [
        (SIDECAR | {"replica": "a"}, 0, SIDECAR | {"replica": "b"}),
        (SIDECAR, 3600, SIDECAR | {"instance": "10.0.0.9:9847"}),
        (NODE_AGENT, 3600, NODE_AGENT | {"instance": "10.0.0.3:9847", "node": "gpu-2"}),
    ],
)
def test_replicas_and_later_pods_of_the_same_name_stay_apart(analyze, first, start, second):
    assert len(analyze(saved(*part(0, 3600, first), *part(start, END, second)))["series"]) == 2
