"""The node agent, with the stand-in driver. Its library comes from a ConfigMap."""

import base64

from tests.e2e.harness import HOME, THROWAWAY, config_map, eventually
from tests.support.gpus import device

WATCHED = {"memslope.io/e2e-watched": "true"}
STAND_IN = {"LD_LIBRARY_PATH": "/driver", "STAND_IN_NVML": "/memslope/state/nvml"}
DRIVER = {"name": "driver", "configMap": {"name": "driver"}}
MOUNT = {"name": "driver", "mountPath": "/driver"}
METRICS = f"/api/v1/namespaces/{HOME}/pods/{{}}:9847/proxy/metrics"
FIND_PID = """
import glob, sys
for path in sorted(glob.glob("/proc/[0-9]*/cmdline"), key=lambda path: int(path.split("/")[2])):
    try:
        if open(path).read().split("\\0")[1::2] == ["/job/trainer.py", sys.argv[1]]:
            sys.exit(print(path.split("/")[2]))
    except OSError:
        pass
sys.exit(1)
"""
WRITE = "import os, sys; p = os.environ['STAND_IN_NVML']; open(p + '~', 'w').write(sys.argv[1]); os.rename(p + '~', p)"


def driver_map(library):
    content = base64.b64encode((library / "libnvidia-ml.so.1").read_bytes()).decode()
    return config_map("driver", binaryData={"libnvidia-ml.so.1": content})


def agents(cluster):
    """The node agent's pods, once its rollout is over. Those that it has replaced may still be ending."""
    cluster.kubectl("rollout", "status", "-n", HOME, f"daemonset/{HOME}-node", "--timeout=180s")
    pods = cluster.own_pods("node")
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


class Node:
    """Installs the chart with the node agent, and stands for the first node that has one."""

    def __init__(self, cluster, library, **values):
        cluster.apply(driver_map(library))
        selector = "".join(f"{key}={value}" for key, value in WATCHED.items())
        settings = {"enabled": True, "gpuPods": THROWAWAY, "podSelector": selector, "env": STAND_IN}
        cluster.install(node=settings | {"volumes": [DRIVER], "volumeMounts": [MOUNT]}, **values)
        pod = agents(cluster)[0]
        self._cluster, self.agent, self.name = cluster, pod["metadata"]["name"], pod["spec"]["nodeName"]
        self.act(device(0, 0), device(1, 0))
        # For a pod of an earlier test it may have looked for GPUs before there were any, and waits 5 min to look again.
        if "memslope_pod_info" in cluster.kubectl("get", "--raw", METRICS.format(self.agent)).stdout:
            cluster.kubectl("delete", "pod", "-n", HOME, self.agent)
            on_node = eventually(lambda: [pod for pod in agents(cluster) if pod["spec"].get("nodeName") == self.name])
            self.agent = on_node[0]["metadata"]["name"]

    def python(self, *arguments):
        return self._cluster.kubectl("exec", "-n", HOME, self.agent, "--", "python", "-c", *arguments).stdout

    def pid(self, seconds):
        """Each trainer here is known by how long it runs."""
        return int(eventually(lambda: self.python(FIND_PID, seconds)))

    def act(self, *lines):
        self.python(WRITE, "\n".join(lines) + "\n")
