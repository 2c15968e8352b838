"""What the chart's own containers use on a real cluster, at the default settings. Run it as `make bench-pods`.

The node agent watches eight pods on the stand-in GPU. The injector is idle, after a gang of 256 pods.
"""

import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from memslope.kube.api import BACKOFF, core_path, from_kubeconfig
from tests.e2e.harness import HOME, Cluster, job, trainer
from tests.e2e.node import WATCHED, Node
from tests.support import gpus
from tests.support.pods import pod

PODS, GANG, SECONDS = 8, 256, 60
PAGE = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9847/metrics').read().decode())"
USAGE = """
import glob, json, os, re, time
own, figures = open("/proc/self/cgroup").read(), {"cpu": 0, "RssAnon": 0, "VmHWM": 0, "time": time.time()}
for home in glob.glob("/proc/[0-9]*"):
    try:
        if open(home + "/cgroup").read() == own and int(home[6:]) != os.getpid():
            figures["cpu"] += time.clock_gettime((~int(home[6:]) << 3) | 2)
            for name, size in re.findall(r"(RssAnon|VmHWM):\\s+(\\d+)", open(home + "/status").read()):
                figures[name] += int(size) / 1024
    except OSError:
        pass
print(json.dumps(figures))
"""


def start_pods(cluster: Cluster, node: Node) -> dict[str, list[str]]:
    """Gives the arguments of `kubectl exec` for each part."""
    ml, inject = cluster.namespace(f"{HOME}-bench"), {"memslope.io/inject": "true"}
    ml.apply(*(job(f"bare-{n}", trainer(seconds=900 + n), labels=WATCHED) for n in range(PODS)))
    ml.apply(job("injected", trainer(seconds=800), labels=inject))
    sizes = [(gpus.device(n, gpus.GIB), gpus.process(n, node.pid(900 + n), gpus.GIB)) for n in range(PODS)]
    node.act(*(line for lines in sizes for line in lines))
    api, member = from_kubeconfig(None, os.environ["E2E_CONTEXT"], BACKOFF).api, pod()
    member["metadata"] = {"generateName": "gang-", "labels": inject}
    with ThreadPoolExecutor(64) as pool:
        admitted = list(pool.map(lambda _: api.create(core_path("pods", ml.name), member, dry_run=True), range(GANG)))
    assert all(answer["spec"].get("initContainers") for answer in admitted), "the injector missed some"
    return {
        "sidecar": ["-n", ml.name, ml.wait_for("injected", "Running")["metadata"]["name"], "-c", "memslope"],
        "node agent": ["-n", HOME, node.agent],
        "injector": ["-n", HOME, cluster.own_pods("injector")[0]["metadata"]["name"]],
    }


def main() -> None:
    cluster = Cluster(os.environ["E2E_CONTEXT"])
    cluster.kubectl("create", "namespace", HOME)
    cluster.namespace(HOME, **{"pod-security.kubernetes.io/enforce": "privileged"})
    with tempfile.TemporaryDirectory() as home:
        node = Node(cluster, gpus.build_library(Path(home)), agent={"interval": "5s", "sustain": "10m"})
    parts = start_pods(cluster, node)

    def usage() -> list[dict[str, float]]:
        return [json.loads(cluster.kubectl("exec", *at, "--", "python", "-c", USAGE).stdout) for at in parts.values()]

    time.sleep(SECONDS / 2)
    before = usage()
    time.sleep(SECONDS)
    assert node.python(PAGE).count('\nmemslope_process_memory_bytes{container="trainer",gpu=') == PODS
    for name, old, new in zip(parts, before, usage(), strict=True):
        cpu = 1000 * (new["cpu"] - old["cpu"]) / (new["time"] - old["time"])
        print(f"{name:10} {cpu:4.1f} millicores, {new['RssAnon']:.0f} MiB private, {new['VmHWM']:.0f} MiB at its peak")


if __name__ == "__main__":
    main()
