"""What the agents' accounts and the kubelet's status add up to."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.kube.controller.objects import format_time
from memslope.kube.deaths.evidence import read_evidence
from memslope.kube.deaths.reconcile import MAX_DEATHS, find_deaths, is_news
from memslope.model.events import DeathKind
from memslope.reports.death_summaries import LINE_PREFIX, sentences, to_line
from tests.support.cases import HOUR, NOW
from tests.support.deaths_in_pods import ended, pod_status, running, spike

LATER = NOW + 60
LIKELY, LIKELY_GPU = spike(NOW + 1, certain=False), spike(NOW + 1, certain=False, kind=DeathKind.GPU_OOM)
PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": format_time(NOW)}]}


def evidence(status, recorded=(), **annotations):
    annotations["memslope.io/deaths"] = "\n".join(map(to_line, recorded))
    metadata = {"creationTimestamp": format_time(NOW - 9 * HOUR), "annotations": annotations}
    return read_evidence({"metadata": metadata, "status": status})


def deaths(status, *accounts, now=LATER, hears_agent=True, **annotations):
    """The settled deaths. Written on the pod, or exported and read back, they must stay as they are."""
    found = find_deaths(evidence(status, **annotations), now, accounts, hears_agent=hears_agent).settled
    for again in find_deaths(evidence(status, found), now), find_deaths(evidence(status), now, [*found, *accounts]):
        assert again.settled[: len(found)] == found
    return list(found)


@pytest.mark.parametrize("code", [137, 1, 0])
def test_the_kubelet_confirms_a_likely_kill_and_names_its_container(code):
    status = pod_status(ended(NOW, code=code), told=[LIKELY._replace(container=None)])
    assert deaths(status) == [spike(NOW + 1)]


@pytest.mark.parametrize(
    ("likely", "reason", "code", "more", "stands"),
    [
        (LIKELY, "Completed", 0, {}, False),
        (LIKELY, "Error", 137, {}, False),
        (LIKELY, "Error", 1, {}, False),
        (LIKELY_GPU, "Error", 1, {}, True),
        (LIKELY_GPU, "Error", 1, PREEMPTED, False),
        (LIKELY_GPU, "Error", 137, {}, False),
        (LIKELY_GPU, "Error", 143, {}, False),
        (LIKELY_GPU, "Completed", 0, {}, False),
        (LIKELY_GPU._replace(time=NOW - 900), "Completed", 0, {}, True),
        (LIKELY._replace(certain=True), "Completed", 0, {}, True),
    ],
)
def test_a_plain_cause_refutes_only_a_likely_death(likely, reason, code, more, stands):
    assert deaths(pod_status(ended(NOW, reason=reason, code=code), told=[likely], **more)) == [likely] * stands


@pytest.mark.parametrize(
    "more", [{}, PREEMPTED, {"reason": "Evicted", "message": "The node was low on resource: pids. "}]
)
def test_exit_code_137_is_no_death(more):
    assert deaths(pod_status(ended(NOW, reason="Error"), told=[], **more)) == []


def test_the_sidecars_own_kill_is_not_the_jobs():
    status = pod_status(running(NOW - HOUR))
    status["initContainerStatuses"][0]["lastState"] = ended(NOW)
    assert deaths(status) == []


def test_an_eviction_for_the_nodes_memory():
    message = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 9Mi. "
    status = pod_status(ended(NOW + 3, reason="Error"), told=[LIKELY], reason="Evicted", message=message, **PREEMPTED)
    [death] = deaths(status)
    assert (death.time, death.pattern, death.certain, "evicted" in death.explanation) == (NOW, "neighbour", False, True)


@pytest.mark.parametrize(("age", "pattern"), [(10, "too-small"), (HOUR, None)])
def test_a_kill_that_no_agent_told_of(age, pattern):
    [death] = deaths(pod_status(ended(NOW, age), told=[]))
    assert death[:6] == (NOW, "oom-kill", pattern, True, "trainer", None)


def test_it_is_a_leak_where_the_controller_found_growth_before_that_kill():
    def pattern(time, container):
        text = f"{format_time(time)} container {container} was OOM-killed after growing: host memory +1 GiB/h"
        [death] = deaths(pod_status(ended(NOW), told=[]), **{"memslope.io/oom-killed": text})
        return death.pattern, "+1 GiB/h" in death.explanation

    assert pattern(NOW, "trainer") == ("leak", True)
    assert pattern(NOW - 60, "trainer") == pattern(NOW, "logger") == (None, False)


def test_nothing_is_guessed_beside_a_sidecar_that_cannot_be_heard():
    [death] = deaths(pod_status(running(NOW + 1), ended(NOW, 10)), hears_agent=False)
    assert death.pattern is None
    assert deaths(pod_status(running(NOW + 1), ended(NOW, code=1)), hears_agent=False) == []


def test_one_source_waits_a_while_for_the_other():
    restarted, unaware = pod_status(running(NOW + 1), ended(NOW)), pod_status(running(NOW - HOUR))
    assert deaths(restarted, now=NOW + 5) == deaths(unaware, LIKELY, now=NOW + 5) == []
    assert (len(deaths(restarted)), deaths(unaware, LIKELY)) == (1, [LIKELY])
    assert deaths(restarted, LIKELY._replace(time=NOW + 4), now=NOW + 5) == [spike(NOW + 4)]
    assert deaths(unaware, spike(NOW), now=NOW) == [spike(NOW)]


def test_a_late_account_replaces_the_kubelets_and_is_no_news():
    restarted = pod_status(running(NOW + 1), ended(NOW))
    written = evidence(restarted, bare := deaths(restarted))
    assert find_deaths(written, LATER, [*bare, spike(NOW + 4)]).settled == (spike(NOW + 4),)
    assert (is_news(spike(NOW + 4), written), is_news(spike(NOW + 50), written)) == (False, True)


def test_a_workers_kill_is_not_counted_again_when_its_container_ends():
    worker = spike(NOW - 1800)
    assert deaths(pod_status(ended(NOW, code=0), told=[worker])) == [worker]
    assert [death.time for death in deaths(pod_status(ended(NOW), told=[worker]))] == [NOW - 1800, NOW]


def test_each_run_of_a_crash_loop_is_a_death():
    status = pod_status(ended(NOW, 5), ended(NOW - 15, 5))
    assert [death.pid for death in deaths(status, spike(NOW - 14, pid=7, certain=False))] == [7, None]


def test_a_refuted_death_does_not_return_when_the_status_forgets_its_run():
    assert deaths(pod_status(running(NOW + 50), ended(NOW + 40, 20, "Error")), LIKELY) == []


def test_two_agents_tell_of_one_gpu_error_and_two_ranks_are_two_deaths():
    probed = spike(NOW, kind=DeathKind.GPU_OOM)
    other = probed._replace(pid=42, rank=1)
    assert deaths(pod_status(running(NOW - HOUR)), probed, LIKELY_GPU._replace(pid=9041), other) == [probed, other]


def test_deaths_from_before_the_pod_or_from_the_future_are_left_out_and_the_rest_are_capped():
    strays = [spike(NOW - 10 * HOUR), spike(NOW + HOUR)]
    assert deaths(pod_status(ended(NOW, reason="Error"), told=strays), spike(NOW - 9 * HOUR - 2)) == []
    many = [spike(NOW - 100 * number, pid=number) for number in range(30)]
    assert [death.pid for death in deaths(pod_status(running(NOW - HOUR)), *many)] == [*range(MAX_DEATHS)][::-1]


@given(st.sampled_from(["time", "kind", "pid", "process", "explanation", "limit_bytes"]), st.text() | st.floats())
def test_whatever_a_job_writes_into_the_message_can_be_read(name, value):
    fields = json.loads(to_line(spike(NOW)).removeprefix(LINE_PREFIX)) | {name: value}
    status = pod_status(ended(NOW), told=[])
    status["initContainerStatuses"][0]["state"]["terminated"]["message"] = LINE_PREFIX + json.dumps(fields)
    found = find_deaths(evidence(status), LATER).settled
    assert found
    assert all(sentences(death).isprintable() and format_time(death.time) for death in found)
