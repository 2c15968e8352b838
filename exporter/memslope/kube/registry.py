"""Where the injector and the controller keep their own metrics."""

from prometheus_client import CollectorRegistry, Gauge

from memslope import __version__
from memslope.outputs.metrics import HELP


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    Gauge("memslope_build_info", HELP["build_info"], ["version"], registry=registry).labels(__version__).set(1)
    return registry
