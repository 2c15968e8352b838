"""`memslope agent --node`: puts the node agent together and runs it."""

import threading

from memslope.agent.daemon import run_daemon
from memslope.agent.loop import SamplingLoop
from memslope.agent.routes import serve_on
from memslope.agent.settings import Settings
from memslope.kube.api import KubeApi
from memslope.kube.node.monitor import NodeMonitor, NodeOptions
from memslope.kube.node.state import usable_directory
from memslope.web.server import Routes, Server

_MAX_START_SECONDS = 20.0  # The liveness probe allows a minute, and an API server that does not answer must show.


def run_node_agent(api: KubeApi, options: NodeOptions, settings: Settings, server: Server) -> None:
    """Watch the node's pods until a signal comes."""
    loop = SamplingLoop(settings.sampling.interval)
    options = options._replace(state=usable_directory(options.state, options.node))
    monitor = NodeMonitor(api, options, settings, loop)
    loop.between_steps = lambda: monitor.is_catching_up

    def serve_once_started(routes: Routes) -> None:
        # Requests wait until then. So the first scrape is whole, and a rollout keeps the old agent that long.
        monitor.started.wait(_MAX_START_SECONDS)
        serve_on(server, routes)

    def serve(routes: Routes) -> None:
        threading.Thread(target=serve_once_started, args=(routes,), name="memslope-start", daemon=True).start()

    run_daemon(loop, monitor, serve, [monitor.namespaces])
