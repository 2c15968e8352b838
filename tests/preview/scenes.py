"""The fleets that the preview draws."""

from dataclasses import replace
from typing import NamedTuple

from memslope.model.heap import ArraySummary, HolderGrowth, Location
from memslope.model.issues import Reason, Severity, SourceIssue
from tests.preview.scripted_pods import HOUR, Growth, Pod
from tests.support.findings import GIB


class Scene(NamedTuple):
    pods: list[Pod]
    jobs: tuple[str, ...] = ()  # Those whose dashboard is drawn.
    has_rules: bool = True


def _tensors(holder, device, location, role=None):
    arrays = ArraySummary("tensor", 30, device, "float32")
    return HolderGrowth("Tensor", 30, 0, 0, 0, False, arrays, holder, "list", role=role, location=location)


def _pods(first, count):
    """The pods of one job, each on a node of its own."""
    prefix, _, number = first.node.rpartition("-")
    return [replace(first, index=index, node=f"{prefix}-{int(number) + index:02}") for index in range(count)]


PREDICTIONS = _tensors("trainer.model.auroc.preds", "cpu", Location("/app/train.py", 88, "validation_step"), "metric")
ACTIVATIONS = _tensors("monitor.activations", "cuda", Location("/app/hooks.py", 41, "save_activation"))
NVML_HANGS = SourceIssue("nvml", Reason.HANG, Severity.FAILING, "")

HEALTHY = [
    Pod("vision", "resnet-baseline", "perception", "gpu-01"),
    Pod("search", "tokenize-corpus", "ranking", "cpu-07", gpus=0, limit=16 * GIB),
    *_pods(Pod("nlp", "bert-distill", "language", "gpu-02", kind="PyTorchJob", gpus=2), 2),
]
TROUBLED = [
    Pod(
        *("vision", "vit-finetune", "perception", "gpu-04"),
        growth=Growth("host", lambda hours: 7.2 * hours, holder=PREDICTIONS),
        total_steps=30_000,
    ),
    *_pods(
        Pod(
            *("speech", "conformer-asr", "audio", "gpu-05"),
            kind="PyTorchJob",
            gpus=4,
            limit=128 * GIB,
            growth=Growth("workers", lambda hours: 0.8 * hours, range(4)),
        ),
        2,
    ),
    Pod("search", "two-tower", "ranking", "gpu-08", growth=Growth("gpu", lambda hours: 0.9 * hours), is_released=True),
    Pod(
        *("nlp", "rlhf-policy", "language", "gpu-13"),
        growth=Growth("gpu", lambda hours: 7 * max(0, hours - 2.5), holder=ACTIVATIONS),
        total_steps=60_000,
    ),
    Pod("nlp", "reward-model", "language", "gpu-09", limit=32 * GIB, growth=Growth("host", lambda hours: 5.5 * hours)),
    Pod("vision", "segment-eval", "perception", "gpu-10", growth=Growth("host", lambda hours: 70 * (hours > 2.2))),
    Pod("speech", "vocoder", "audio", "gpu-11", issues=(NVML_HANGS,)),
    Pod("nlp", "translate-sweep", "language", "gpu-12", down_for=HOUR / 2),
]
LARGE = _pods(
    Pod("nlp", "llm-pretrain", "language", "gpu-20", kind="PyTorchJob", gpus=8, limit=512 * GIB, total_steps=90_000), 8
)
LARGE[4] = replace(LARGE[4], growth=Growth("gpu", lambda hours: 4.2 * max(0, hours - 1.5), range(5, 6), ACTIVATIONS))

SCENES = {
    "healthy": Scene(HEALTHY, jobs=("tokenize-corpus",)),
    "bad-night": Scene(
        HEALTHY + TROUBLED, jobs=("vit-finetune", "conformer-asr", "two-tower", "reward-model", "segment-eval")
    ),
    "64-ranks": Scene(LARGE, jobs=("llm-pretrain",)),
    "no-rules": Scene(HEALTHY[:1], has_rules=False),
    "no-agents": Scene([]),
}
