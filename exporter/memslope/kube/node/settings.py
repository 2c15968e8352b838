"""The settings with which the node agent watches one pod: its own, changed by the pod's annotations and deadlines."""

from memslope.agent.settings import Settings
from memslope.collectors.gpu.ownership import ALL
from memslope.kube.deadlines import earliest
from memslope.kube.pods import Json
from memslope.kube.tuning import Tunable, read_tuning


def pod_settings(
    node: Settings, tunable: Tunable, annotations: Json, end_time: float | None
) -> tuple[Settings, list[str]]:
    """The settings, and a warning for each annotation that is ignored. All pods are sampled at the node's interval."""

    def own_gpus(text: str) -> frozenset[str]:
        names: frozenset[str] = tunable["own-gpus"](text)
        # A pod may see only its own GPUs, numbered from 0. Here those words would mean its neighbours' too.
        if any(name == ALL or name[0].isdigit() for name in names):
            raise ValueError("the node agent sees all of the node's GPUs, and so takes only auto, none or UUIDs")
        return names

    _, values, warnings = read_tuning(annotations, {**tunable, "own-gpus": own_gpus})
    sampling = node.sampling._replace(
        own_gpus=values.get("own-gpus", node.sampling.own_gpus),
        warmup=values.get("warmup", node.sampling.warmup),
        deadline=values.get("deadline", node.sampling.deadline),
        end_time=earliest(end_time, node.sampling.end_time),
    )
    sustain, expected = values.get("sustain", node.sustain), values.get("expect-growth", node.expect_growth)
    return node._replace(sampling=sampling, sustain=sustain, expect_growth=expected), warnings
