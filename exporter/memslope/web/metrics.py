"""The /metrics route, and the metrics that every memslope daemon exports about itself."""

from collections.abc import Iterator, Mapping
from http import HTTPStatus

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from memslope import __version__
from memslope.logs import internal_errors
from memslope.web.server import Request, Response

_last_encoded: dict[str, tuple[Metric, str, bytes]] = {}  # Each family by name, with its content type and its text.


class _Families(list[Metric]):
    """Some metric families as a collector, which is what prometheus-client's encoders take."""

    collect = list.__iter__


class _DaemonCollector(Collector):
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels = labels

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("memslope_build_info", "The version of memslope.")
        build.add_sample(build.name, {**self._labels, "version": __version__}, 1)
        yield build
        text = "Unexpected exceptions in memslope itself. Its log has their tracebacks."
        yield CounterMetricFamily("memslope_internal_errors", text, internal_errors.count)


def new_registry(build_labels: Mapping[str, str] | None = None) -> CollectorRegistry:
    """A registry with the daemon's version, its count of internal errors, and its `process_*` metrics."""
    registry = CollectorRegistry()
    registry.register(_DaemonCollector(build_labels or {}))
    ProcessCollector(registry=registry)
    return registry


def metrics_response(registry: CollectorRegistry, request: Request) -> Response:
    """The registry's metrics, as OpenMetrics if the scraper asks for that and else in Prometheus's text format."""
    encode, content_type = choose_encoder(request.accept)
    page, end = [], encode(_Families([]))  # The end of a page is `# EOF` in OpenMetrics.
    for family in registry.collect():
        # Encoding is the largest cost of a scrape, and about half of the series are in families that rarely change.
        last_family, last_type, text = _last_encoded.get(family.name, (None, "", b""))
        if family != last_family or content_type != last_type:
            text = encode(_Families([family])).removesuffix(end)
            _last_encoded[family.name] = family, content_type, text
        page.append(text)
    return Response(HTTPStatus.OK, b"".join(page) + end, content_type)
