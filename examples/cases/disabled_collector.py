"""The collector is turned off, so that ranks do not pause at different times. But each batch is a reference cycle.

The fix: collect at fixed steps.
"""

import gc

import torch
from harness import DEVICE, parse_options, steps

options = parse_options(__doc__)
network = torch.nn.Linear(1024, 1).to(DEVICE)
gc.freeze()
gc.disable()
for step in steps(options, period=0.03):
    batch: dict[str, object] = {"inputs": torch.randn(128, 1024, device=DEVICE)}
    batch["views"] = [batch]
    network(batch["inputs"]).sum().backward()
    if options.fixed and step % 5 == 0:
        gc.collect()
