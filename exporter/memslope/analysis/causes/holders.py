"""Turns a holder that the probe has found into a diagnosis, with the advice that fits that kind of holder."""

from memslope.analysis.causes.context import HeapSummary
from memslope.model.evidence import Advice, HolderGrew
from memslope.model.findings import Cause, Diagnosis
from memslope.model.heap import HolderGrowth

_ADVICE_BY_ROLE = {
    "queue": Advice.BOUND_QUEUE,
    "metric": Advice.RESET_METRIC,
    "cache": Advice.BOUND_CACHE,
    "rows": Advice.COPY_ROWS,
    "native": Advice.CHECK_NATIVE_HOLDER,
    "cycle": Advice.AVOID_CYCLE,
    "traceback": Advice.RAISE_NEW_EXCEPTION,
    "exceptions": Advice.KEEP_MESSAGES,
}
_ADVICE_BY_NAME = {  # By the end of the holder's path.
    "hooks": Advice.REMOVE_HOOKS,
    "Gcf.figs": Advice.CLOSE_FIGURES,  # Matplotlib's open figures.
    ".handlers": Advice.ADD_HANDLER_ONCE,
    "cache": Advice.BOUND_CACHE,
}
_TRAINER_PREDICTIONS = "evaluation_loop().all_"


def blame_holder(heap: HeapSummary, gain: HolderGrowth, cause: Cause | None = None) -> Diagnosis:
    """Without a `cause`, it follows from what the holder gains."""
    if cause is None and 2 * gain.in_shared > gain.host + gain.gpu:
        cause = Cause.SHARED_MEMORY
    elif cause is None:
        tensors = _has_graph(gain) or heap.on_gpu or 2 * gain.in_tensors >= gain.host + gain.gpu
        cause = Cause.RETAINED_TENSORS if tensors else Cause.RETAINED_OBJECTS
    if cause is Cause.SHARED_MEMORY:
        advice = Advice.RESET_METRIC if gain.role == "metric" else Advice.COPY_BATCH if gain.in_shared else None
    else:
        advice = _advice_for(gain)
    if cause is Cause.OPEN_HANDLES and advice is not Advice.ADD_HANDLER_ONCE:
        advice = None
    evidence = HolderGrew(gain, heap.seconds, has_path=heap.inspection.has_paths)
    return Diagnosis(cause, (evidence,), advice, holder=heap.path_of(gain), location=gain.location)


def _has_graph(gain: HolderGrowth) -> bool:
    return bool(gain.arrays and gain.arrays.grad_fn)


def _advice_for(gain: HolderGrowth) -> Advice | None:
    holder = gain.holder or ""
    if gain.type == "graph":
        return Advice.DETACH
    if gain.bounded and not _has_graph(gain):
        return Advice.EXPECT_GROWTH
    if _TRAINER_PREDICTIONS in holder:
        return Advice.REDUCE_LOGITS
    by_name = (advice for end, advice in _ADVICE_BY_NAME.items() if holder.endswith(end))
    if advice := _ADVICE_BY_ROLE.get(gain.role or "") or next(by_name, None):
        return advice
    if _has_graph(gain):
        return Advice.KEEP_NUMBERS
    if 2 * gain.in_views > gain.host + gain.gpu:
        return Advice.COPY_VIEW
    return Advice.STOP_CONCATENATING if gain.type == "size" and gain.holder_type not in ("dict", "list") else None
