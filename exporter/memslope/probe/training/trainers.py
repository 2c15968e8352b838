"""Reads the step counters of Lightning's and Hugging Face's trainers, which have them with or without a bar."""

from __future__ import annotations

import sys

from .bytecode import identify, outline_of
from .remaining_work import NOTHING, what_follows
from .stacks import Call, read_stacks
from .values import count, field

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_HUGGING_FACE = "transformers.trainer"
_RESUME_SLACK = 2  # A run that was resumed in mid-epoch may be this many steps off.

_last_run: dict[str, bool] = {}  # Whether the run at the latest place is the job's last.


def read_trainer() -> tuple[bool, tuple[int, int | None] | None]:
    """Whether a trainer is running, and its step and total once it has them."""
    if not any(module in sys.modules for module in (*_FIT_LOOPS, _HUGGING_FACE)):
        return False, None
    for stack in read_stacks():
        for depth, call in enumerate(stack):
            if call.code.co_name == "run" and call.module in _FIT_LOOPS:
                # The searches for a learning rate and a batch size run the same loop, from elsewhere.
                is_fit = stack[depth - 1].code.co_name in ("_run_stage", "_run_train")
                counts = _of_lightning(call.variable("self")) if is_fit else None
            elif call.code.co_name == "train" and call.module == _HUGGING_FACE:
                counts = _of_hugging_face(call.variable("self"))
            else:
                continue
            return True, counts and (counts[0], counts[1] if _is_last_run(stack[:depth]) else None)
    return False, None


def _is_last_run(callers: list[Call]) -> bool:
    """It is not if it is one of several trials, folds or stages."""
    place = " ".join(f"{identify(call.code)} {call.offset}" for call in callers)
    if place not in _last_run:
        _last_run.clear()
        in_loop = any(outline_of(call.code).loops_at(call.offset) for call in callers)
        _last_run[place] = bool(callers) and not in_loop and what_follows(callers) == NOTHING
    return _last_run[place]


def _of_hugging_face(trainer: object) -> tuple[int, int | None] | None:
    step, total = count(field(trainer, "state.global_step")), count(field(trainer, "state.max_steps"))
    return (step, total) if step is not None and total else None


def _of_lightning(fit_loop: object) -> tuple[int, int | None] | None:
    """`global_step` and its last value. Lightning's own `estimated_stepping_batches` would load the data."""
    epoch_loop = field(fit_loop, "epoch_loop")
    if not count(field(epoch_loop, "batch_progress.total.ready")):
        return None
    step = count(field(epoch_loop, "automatic_optimization.optim_progress.optimizer.step.total.completed")) or 0
    manual_steps = count(field(epoch_loop, "manual_optimization.optim_step_progress.total.completed"))
    batches = count(field(epoch_loop, "batch_progress.total.completed")) or 0
    accumulation = count(field(fit_loop, "trainer.accumulate_grad_batches")) or 1
    max_steps = count(field(epoch_loop, "max_steps"))
    if not step and (manual_steps or batches > accumulation):
        if max_steps:
            return manual_steps or 0, max_steps
        # Under manual optimization a batch may take any number of steps, so only batches have a known total.
        step = batches
    totals = filter(None, (max_steps, _steps_in_all_epochs(fit_loop, step, accumulation)))
    return step, min(totals, default=None)


def _steps_in_all_epochs(fit_loop: object, step: int, accumulation: int) -> int | None:
    epochs, batches = count(field(fit_loop, "max_epochs")), count(field(fit_loop, "max_batches"))
    if not epochs or not batches or count(field(fit_loop, "trainer.reload_dataloaders_every_n_epochs")):
        return None
    per_epoch, done = -(-batches // accumulation), count(field(fit_loop, "epoch_progress.current.processed")) or 0
    # Earlier epochs may have had another length, as before a resume with another batch size.
    before = step - (count(field(fit_loop, "epoch_loop.batch_progress.current.completed")) or 0) // accumulation
    # Between two epochs, the last one is counted as done while its batches are still the current ones.
    is_regular = any(abs(before - earlier * per_epoch) <= _RESUME_SLACK for earlier in (done, done - 1))
    return epochs * per_epoch if is_regular else None
