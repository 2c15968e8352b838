"""Made-up pods, judged and exported by the agent's own code, and scraped by a real Prometheus."""

import functools
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Sample
from memslope.web.query_api import QueryApi
from tests.support import agent, needs
from tests.support.findings import GIB, MIB, group, process, total, worker

AGE = 3000
"""Of a leak, when its pod joins the fleet. It is long enough for a forecast of 15 minutes to be trusted."""
_SAMPLES = 120


@functools.cache
def findings(rate=0.0, left=600, age=AGE):
    """A trainer with two workers. `rate` is in MiB a second."""

    def readings(second):
        grown = rate * MIB * second
        limit = int(2 * GIB + rate * MIB * (age + left)) if rate else 16 * GIB
        parts = [total(2 * GIB + grown, limit), process(41, GIB + grown, rank=3), group(GIB, 41)]
        parts += [worker(42, GIB), worker(43, GIB)]
        return [part._replace(subject=part.subject._replace(container="trainer")) for part in parts]

    analyzer = Analyzer(age / 5)
    *_, last = (analyzer.add(Sample(float(second), readings(second))) for second in range(0, age + 1, age // _SAMPLES))
    return last


def serve(handle):
    """`handle` takes the request's handler, and gives the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = handle(self)
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = answer  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server


class Fleet:
    """It speaks for its pods as node agents do."""

    def __init__(self, launch, home, nodes=1, interval="250ms"):
        self._nodes, self._pods = nodes, {}
        self.edit = lambda page: page
        self._server = serve(lambda request: (200, self.edit(self._render(int(request.path[1:])))))
        address = self._server.url.removeprefix("http://")
        targets = [
            {"targets": [address], "labels": {"__metrics_path__": f"/{n}", "instance": f"node-{n}"}}
            for n in range(nodes)
        ]
        scrape = {"job_name": "memslope-node", "honor_labels": True, "static_configs": targets}
        scrape |= {"scrape_interval": interval, "scrape_timeout": interval}
        (home / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        flags = f"--config.file={home}/prometheus.yml", f"--storage.tsdb.path={home}/data"
        # Older releases do not tell which port they got.
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        launch(needs.program("prometheus"), *flags, f"--web.listen-address={listen}").wait_for_output(
            "ready to receive"
        )
        self.url = f"http://{listen}"

    def put(self, namespace, name, uid, said, workload=None):
        labels = ("namespace", namespace), ("pod", name), ("workload", workload or name), ("workload_kind", "Job")
        self._pods[namespace, name] = agent.status(said, time.time(), labels=labels, pod_uid=uid)

    def count(self, selector):
        answer = QueryApi(self.url, dict, 120).ask("query", {"query": f"count({selector}) or vector(0)"})
        return int(answer["data"]["result"][0]["value"][1])

    def remove(self, namespace):
        self._pods = {key: pod for key, pod in self._pods.items() if key[0] != namespace}

    def close(self):
        self._server.shutdown()

    def _render(self, node):
        now = time.time()
        pods = list(self._pods.values())[node :: self._nodes]
        aged = [
            pod._replace(findings=pod.findings._replace(time=pod.findings.time + now - pod.taken), taken=now)
            for pod in pods
        ]
        return agent.render(agent.status(findings()._replace(shown=()), now, pods=aged))
