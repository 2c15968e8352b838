"""A trainer that saves its state on SIGTERM and resumes from it. It leaks, so that it has reason to.

train.py CHECKPOINT STEPS KIB_PER_STEP. A step takes 0.1 s. It takes at most 2 GiB.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

checkpoint, steps, leak = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) * 1024
stopping = False


def ask_to_stop(*_):
    # Only a flag: in the middle of a step, the state is not fit to be saved.
    global stopping
    stopping = True


def save(state):
    # A kill in mid-write must not cost the last good checkpoint.
    partial = checkpoint.with_suffix(".partial")
    with partial.open("w") as file:
        json.dump(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(checkpoint)


signal.signal(signal.SIGTERM, ask_to_stop)
state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"step": 0, "weight": 0.0}
print(f"starting at step {state['step']}", flush=True)

kept = []
while state["step"] < steps:
    state = {"step": state["step"] + 1, "weight": state["weight"] + 0.01 * (1 - state["weight"])}
    if len(kept) * leak < 2 * 2**30:
        kept.append(b"x" * leak)
    time.sleep(0.1)
    if stopping:
        save(state)
        print(f"saved step {state['step']}", flush=True)
        # Never 0. The Job would take that for the end of the training.
        sys.exit(128 + signal.SIGTERM)

save(state)
print(f"finished at step {state['step']}", flush=True)
