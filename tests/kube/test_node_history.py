"""A leak that pages under the node agent, while its pod's annotations change and while the agent is replaced."""

import time
from types import SimpleNamespace

import pytest

from memslope.agent import state
from memslope.agent.settings import Settings
from memslope.collectors.gpu.backend import GpuState
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.node import monitor as node_monitor
from memslope.kube.node import state as node_state
from memslope.model.issues import Reason, Severity, SourceIssue
from tests.support import live
from tests.support.deaths_in_pods import ended, spike
from tests.support.fake_node import Driver, FakeNode, annotated
from tests.support.fake_proc import GIB, MIB, OWN_PID
from tests.support.live import wait_for

INTERVAL, SUSTAIN = 10, 480
GPU = {"pod": "a", "resource": "gpu"}
STARTING = SourceIssue("nvml", Reason.STARTING, Severity.ABSENT, "")


class LeakingNode(FakeNode):
    """Its clocks go only as `wait` says, and its pod's GPU memory grows with them."""

    def __init__(self, proc, directory, monkeypatch):
        self.seconds, self._patch, wall, monotonic = 0, monkeypatch.setattr, time.time(), time.monotonic()
        # `wait_for` keeps the real clock, or it could never time out.
        monkeypatch.setattr(live, "time", SimpleNamespace(**vars(time)))
        monkeypatch.setattr(time, "time", lambda: wall + self.seconds)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic + self.seconds)
        super().__init__(proc, directory, monkeypatch, Settings(SamplerSettings(INTERVAL), SUSTAIN))
        self.start_pod("a", 20)

    def wait(self, seconds):
        self.seconds += seconds
        self._patch(Driver, "size", 2 * GIB + max(0, self.seconds - 200) * 4 * MIB)

    def sample(self, count=1):
        for _ in range(count):
            self.wait(INTERVAL)
            self.monitor.step()
        return self.scrape(0)

    def first_scrape(self):
        """As soon as the agent would serve."""
        for _ in range(200):
            if self.monitor.started.is_set():
                return self.scrape(0)
            wait_for(lambda: self.monitor.namespaces.has_tried_all)
            self.wait(0.5)
            self.monitor.step()
        pytest.fail("the agent never began to serve")


@pytest.fixture
def node(proc, tmp_path, monkeypatch):
    node = LeakingNode(proc, tmp_path, monkeypatch)
    yield node
    node.close()


@pytest.fixture
def paging(node):
    """The page's figures."""
    found = figures(node.sample(115))
    assert found[:2] == (3, 2)
    return found


def figures(metrics):
    names = "verdict", "risk", "growth_onset_timestamp_seconds", "time_to_limit_seconds"
    verdict, risk, onset, left = (metrics.value(f"container_{name}", **GPU) for name in names)
    return verdict, risk, onset, left and left + time.time()


def alike(found):
    return (*found[:2], *(pytest.approx(moment, abs=2 * INTERVAL) for moment in found[2:]))


@pytest.mark.parametrize(
    ("options", "verdict", "risk"),
    [
        ({"expect_growth": "6Gi"}, 2, 0),
        ({"warmup": "365d"}, 3, 1),
        ({"sustain": "2m"}, 3, 2),
        ({"sustain": "1h"}, 2, 2),
    ],
)
def test_an_annotation_is_followed_at_the_next_sample_and_so_is_its_removal(
    node, paging, monkeypatch, options, verdict, risk
):
    monkeypatch.setattr("memslope.collectors.schedule.age_of", lambda ticks: node.seconds)
    node.describe("a", 20, metadata=annotated(**options))
    assert figures(node.sample()) == alike((verdict, risk, *paging[2:]))
    node.describe("a", 20)
    assert figures(node.sample()) == alike(paging)


def test_the_old_verdict_is_served_until_a_long_history_is_analyzed(node, paging, monkeypatch):
    node.describe("a", 20, metadata=annotated(expect_growth="6Gi"))
    with monkeypatch.context() as patch:
        patch.setattr(node_monitor, "REPLAY_SECONDS", 0)
        assert (figures(node.sample(3)), node.monitor.is_catching_up) == (alike(paging), True)
    assert (figures(node.sample())[:2], node.monitor.is_catching_up) == ((2, 0), False)


@pytest.mark.parametrize(("pause", "has_rebooted"), [(0, False), (120, False), (120, True)])
def test_a_new_agents_first_scrape_has_the_page(node, paging, monkeypatch, pause, has_rebooted):
    node.restart()
    node.wait(pause)
    if has_rebooted:
        monkeypatch.setattr(state, "_boot_id", lambda: "another")
        monkeypatch.setattr(time, "monotonic", lambda: node.seconds - 1000.0)
    assert [figures(node.first_scrape()), figures(node.sample()), figures(node.sample(5))] == [alike(paging)] * 3


@pytest.mark.parametrize("awaited", ["the API server", "the driver", "the history"])
def test_a_starting_agent_says_nothing_of_a_pod_until_it_knows(node, paging, monkeypatch, awaited):
    node.restart()
    with monkeypatch.context() as patch:
        if awaited == "the API server":
            patch.setattr(node.watch, "issue", STARTING._replace(source="kubernetes"))
            patch.setattr(node.watch, "pods", {})
        elif awaited == "the driver":
            patch.setattr(Driver, "read", lambda *_: GpuState(issues=(STARTING,)))
        else:
            patch.setattr(node_monitor, "REPLAY_SECONDS", 0)
        assert ('pod="a"' in node.scrape().text, node.monitor.started.is_set()) == (False, False)
    assert figures(node.first_scrape()) == alike(paging)


def test_two_agents_that_overlap_leave_one_history(node, paging):
    old = node.monitor
    node.start()
    node.first_scrape()
    for _ in range(8):
        node.sample()
        old.step()
    old.close()
    node.restart()
    assert figures(node.first_scrape()) == alike(paging)


@pytest.mark.parametrize(("namespace", "verdict"), [("memslope", 3), ("a-tenants", None)])
def test_the_history_is_copied_from_the_daemonsets_last_pod(node, paging, proc, tmp_path, namespace, verdict):
    of_the_daemonset = {"ownerReferences": [{"kind": "DaemonSet", "name": "node", "uid": "7", "controller": True}]}
    node.describe("new", OWN_PID, metadata={"namespace": "memslope", **of_the_daemonset}, resources={})
    proc.set(OWN_PID, mounts=[("/kubelet/pods/new/containers/agent/3f", "/dev/termination-log", "ext4 /dev/sda rw")])
    node.start_pod("old", 30, metadata={"namespace": namespace, **of_the_daemonset}, resources={})
    (proc.root / "30/root").unlink()
    in_the_old_pod = proc.root / f"30/root{node.state}"
    in_the_old_pod.parent.mkdir(parents=True)
    node.state.rename(in_the_old_pod)
    node.restart(state=node_state.usable_directory(str(node.state), "n"))
    assert (figures(node.first_scrape())[0] or None) == verdict


def test_a_finished_pods_history_is_removed(node, proc):
    node.sample(2)
    assert (node.state / "pod-a").stat().st_mode & 0o777 == 0o700
    proc.kill(20)
    node.describe("a", 20, status={"phase": "Succeeded"})
    node.sample()
    assert list(node.state.iterdir()) == []


def death_series(metrics):
    return [line for line in metrics.text.splitlines() if line.startswith("memslope_container_death")]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_new_agent_tells_of_a_death_in_the_same_words(node, proc, monkeypatch, is_deleted):
    monitor, now = node.monitor_of("a"), int(time.time())
    monkeypatch.setattr(
        monitor, "close", lambda: setattr(monitor, "status", monitor.status._replace(deaths=[spike(now)]))
    )
    proc.kill(20)
    node.describe("a", 20, status={"phase": "Failed", "containerStatuses": [{"name": "trainer", "state": ended(now)}]})
    told = death_series(node.sample())
    assert 'pattern="spike"' in told[0]
    node.watch.pods = {} if is_deleted else node.watch.pods
    for _ in range(2):
        node.restart()
        assert death_series(node.first_scrape()) == told
    node.wait(900)
    assert death_series(node.sample()) == []


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "pods": {"a": {"labels": 7}}}'])
def test_a_damaged_file_of_deaths_costs_only_those(node, caplog, text):
    node.state.mkdir()
    (node.state / "deaths.json").write_text(text)
    assert node.sample(2).value("container_memory_bytes", **GPU) == 2 * GIB
    assert caplog.text.count("the recent deaths are lost") == 1


@pytest.mark.parametrize("stated", [None, "file/below"])
def test_without_a_usable_directory_an_annotation_still_keeps_the_history(node, tmp_path, monkeypatch, stated):
    monkeypatch.setattr(node_state, "_FALLBACK", str(tmp_path / "shm"))
    (tmp_path / "file").touch()
    node.restart(state=node_state.usable_directory(stated and str(tmp_path / stated), "n"))
    assert figures(node.sample(60))[0] == 2
    node.describe("a", 20, metadata=annotated(sustain="2m"))
    assert figures(node.sample())[0] == 3
