"""Each step registers another hook, which holds that step's mask.

The fix: remove the hook after the step.
"""

import torch
from harness import DEVICE, parse_options, steps

options = parse_options(__doc__)
network = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Linear(512, 1)).to(DEVICE)


def prune(layer: torch.nn.Module) -> torch.utils.hooks.RemovableHandle:
    mask = torch.rand(256, 512, device=DEVICE)
    return layer.register_forward_hook(lambda module, inputs, output: output * (mask[0] > 0.01))


with torch.no_grad():
    for _ in steps(options, period=0.05):
        handle = prune(network[0])
        network(torch.randn(8, 16, device=DEVICE))
        if options.fixed:
            handle.remove()
