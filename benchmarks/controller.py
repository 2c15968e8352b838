"""The controller's passes over 5,000 pods, 500 of which leak and ask for restarts.

The API server, Prometheus and the controller are real. The pods are objects that no node runs, and their figures are
made up. Run it as `make bench-controller`.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from memslope.kube.api import BACKOFF, from_kubeconfig
from memslope.kube.controller.objects import pods_path
from tests.e2e.stage import Stage, controller_command, owned_by, template
from tests.support.fleet import Fleet, findings
from tests.support.live import Launcher, wait_for
from tests.support.pods import injected

NAMESPACE = "memslope-bench"
NODES = 50
PASSES = 8


def add_pod(stage, fleet, number, leaking):
    name = f"train-{number}"
    shape, owner = injected(template(name)), {}
    if leaking:
        # Another manager's name keeps the Job controller from making pods of its own.
        job = stage.create(
            "Job", name, {"template": template(name), "managedBy": "memslope.io/bench", "completions": 1}
        )
        shape["metadata"]["labels"] |= job["spec"]["selector"]["matchLabels"] | {"job-name": name}
        owner = owned_by(job)
    pod = stage.create("Pod", f"{name}-x7k2p", shape["spec"], **shape["metadata"], **owner)
    if leaking:
        stage.start(pod)
    said = findings(1, left=90_000) if leaking else findings()
    return NAMESPACE, pod["metadata"]["name"], pod["metadata"]["uid"], said, name


def pass_times(controller, count):
    seen = []
    while len(seen) < count:
        seen.append(
            wait_for(lambda: (t := controller.metrics().value("controller_pass_seconds")) not in seen and t, 600)
        )
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    pods, context = parser.parse_args().pods, os.environ["E2E_CONTEXT"]
    api = from_kubeconfig(None, context, BACKOFF).api
    api.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    wait_for(lambda: api.find(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default"))
    with tempfile.TemporaryDirectory() as home:
        launch = Launcher(Path(home))
        try:
            fleet, stage = Fleet(launch, Path(home), NODES, "30s"), Stage(api, NAMESPACE)
            with ThreadPoolExecutor(4) as pool:
                for entry in list(pool.map(lambda n: add_pod(stage, fleet, n, n % 10 == 0), range(pods))):
                    fleet.put(*entry)
            wait_for(lambda: time.sleep(2) or fleet.count("memslope_pod_info") == pods, 300)
            controller = launch(
                *controller_command(NAMESPACE, fleet.url, f"--context={context}", "--restart", "--interval=15")
            )
            first, *steady = pass_times(controller, 1 + PASSES)
            metrics, status = controller.metrics(), Path(f"/proc/{controller.pid}/status").read_text()
            began = time.monotonic()
            listed = len(api.list_as(pods_path(NAMESPACE), {"resourceVersion": "0"}, lambda pod: None))
            listing, series = time.monotonic() - began, fleet.count('{__name__=~"memslope_.+"}')
        finally:
            launch.end_all(quietly=True)
    assert (metrics.value("controller_errors_total"), metrics.value("controller_leaking_pods")) == (0, pods // 10)
    median, peak = statistics.median(steady), int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
    print(f"{listed} pods, {pods // 10} leaking, {series} series")
    print(f"first pass, which annotates them: {first:.1f} s")
    print(
        f"later passes: {median:.2f} s (at most {max(steady):.2f}), {median / listing:.2f} x one list of all the pods"
    )
    print(f"peak resident memory: {peak:.0f} MiB")


if __name__ == "__main__":
    main()
