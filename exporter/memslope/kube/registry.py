"""Where the injector and the controller keep their own metrics."""

from prometheus_client import CollectorRegistry, Gauge

from memslope import __version__


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    Gauge("memslope_build_info", "The version of memslope.", ["version"], registry=registry).labels(__version__).set(1)
    return registry
