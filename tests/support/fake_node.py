"""A node agent's monitor on a /proc tree, with a stand-in driver and with its list of pods given."""

from types import SimpleNamespace

from memslope.agent.loop import SamplingLoop
from memslope.agent.routes import AgentRoutes
from memslope.cli.options import TUNABLE
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuReader, GpuState
from memslope.collectors.gpu.vendors import nvidia
from memslope.kube.api import from_kubeconfig
from memslope.kube.node import monitor as node_monitor
from memslope.kube.node.pods import describe_pod
from memslope.web.server import Request
from tests.support.fake_kube_api import FakeKubeApi
from tests.support.fake_proc import GIB, MIB, OWN_PID
from tests.support.live import Metrics
from tests.support.pods import GPU, container, injected, pod

STARTED = {"startTime": "2026-03-01T14:00:00Z"}


def annotated(**options):
    return {"annotations": {f"memslope.io/{name.replace('_', '-')}": text for name, text in options.items()}}


class Driver(GpuReader):
    """PID 10 has 1 GiB on its GPU, and PID 20 has `size`."""

    is_open, size = True, 2 * GIB

    def read(self, timeout):
        memory = DeviceMemory(8 * GIB, GIB + self.size, 7 * GIB - self.size)
        return GpuState((Device("0", "GPU-0", "H100", memory, [(10, GIB), (20, self.size)]),))

    def close(self):
        self.is_open = False


class FakeNode:
    def __init__(self, proc, directory, monkeypatch, settings):
        proc.set(OWN_PID, host_namespace=True)
        self.proc, self.settings, self.state = proc, settings, directory / "state"
        self.watch, self.drivers, self.server = SimpleNamespace(pods={}, issue=None), [], FakeKubeApi(directory)
        self._monitors = []
        monkeypatch.setattr(node_monitor, "PodWatch", self._open_watch)
        monkeypatch.setattr(node_monitor, "Procfs", lambda: proc.procfs)
        monkeypatch.setattr(
            node_monitor, "find_backend", lambda: nvidia.BACKEND._replace(open_reader=self._open_driver)
        )
        self.start()

    def start(self, **changes):
        """Start another agent, which is the one that `monitor` names from then on."""
        options = node_monitor.NodeOptions("n", True, None, str(self.state), TUNABLE, [("team", "acme.io/team")])
        api, self.selectors = from_kubeconfig(str(self.server.kubeconfig), None, ()).api, []
        self.monitor = node_monitor.NodeMonitor(api, options._replace(**changes), self.settings, SamplingLoop(1))
        self._monitors.append(self.monitor)

    def restart(self, **changes):
        self.monitor.close()
        self.start(**changes)

    def close(self):
        self.watch.pods, self.watch.issue = {}, None
        for monitor in self._monitors:
            monitor.step()
            monitor.namespaces.follow(frozenset())
        self.server.close()

    def describe(self, name, pid, metadata=(), spec=(), status=(), resources=GPU, **injection):
        metadata = {"name": name, "namespace": "ml", "uid": name, **dict(metadata)}
        described = pod(container(resources=resources), metadata=metadata, **dict(spec))
        described = injected(described, **injection) if injection else described
        statuses = [{"name": "trainer", "containerID": f"containerd://{pid:064}"}]
        described["status"] = {"containerStatuses": statuses, **STARTED, **dict(status)}
        self.watch.pods = self.watch.pods | {name: describe_pod(described, self._owner_labels)}

    def start_pod(self, name, pid, **description):
        self.describe(name, pid, **description)
        self.proc.add(pid, "python", "train.py", cgroup=f"0::/kubepods/{pid:064}", anonymous=pid * MIB)

    def scrape(self, steps=3):
        for _ in range(steps):
            self.monitor.step()
        routes = AgentRoutes(lambda: self.monitor.status, [self.monitor.namespaces])
        return Metrics(routes(Request("GET", "/metrics")).body.decode())

    def monitor_of(self, name):
        self.monitor.step()
        return self.monitor._monitors[name]

    def calls(self, plural):
        """The paths of the requests for objects of one kind."""
        return [call.path for call in self.server.calls if call.path.split("/")[-2] == plural]

    def _open_watch(self, api, node, selector, on_change, on_delete, owner_labels):
        self.watch.on_delete, self._owner_labels = on_delete, owner_labels
        self.selectors.append(selector)
        return self.watch

    def _open_driver(self, on_change, grant):
        self.drivers.append(Driver(GpuState()))
        return self.drivers[-1]
