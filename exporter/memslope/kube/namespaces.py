"""What a namespace asks of memslope, and the metric through which the alert rules learn of it."""

from collections.abc import Iterable

from prometheus_client.core import GaugeMetricFamily, Metric

from memslope.kube.names import ACTION_ANNOTATION
from memslope.kube.pods import Json, dig


def namespace_action(metadata: Json) -> str | None:
    """A namespace's memslope.io/action. It opts in to the sidecar with a label, so people use a label for this too."""
    settings: dict[str, str] = {**dig(metadata, "labels"), **dig(metadata, "annotations")}
    return settings.get(ACTION_ANNOTATION)


def ignored_namespaces_metric(namespaces: Iterable[str]) -> Metric:
    # Service discovery sets `namespace` to the exporter's own.
    text = f"1 for each namespace with {ACTION_ANNOTATION}=ignore."
    family = GaugeMetricFamily("memslope_namespace_ignored", text, labels=["pod_namespace"])
    for name in sorted(namespaces):
        family.add_metric([name], 1)
    return family
