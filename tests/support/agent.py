"""The agent's parts, put together for tests that have findings and no running agent."""

from memslope.agent.monitor import MonitorStatus
from memslope.agent.routes import AgentRoutes
from memslope.web.server import Request


def status(findings, taken, sources=("procfs", "cgroup", "nvml"), **fields):
    return MonitorStatus(findings, taken, sources, **fields)


def render(monitor_status, accept=""):
    """The /metrics page of an agent with this status."""
    return AgentRoutes(lambda: monitor_status)(Request("GET", "/metrics", accept=accept)).body
