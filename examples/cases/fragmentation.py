"""Batches sorted by length each need a slightly larger block than any that was freed. Live tensors stay small,
but the allocator's reserve grows: PyTorch's cache on a GPU, the C library's heap on a CPU.

The fix: pad batches to one length, and write results into one tensor. On a GPU, another is to set
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
"""

import torch
from harness import DEVICE, parse_options, steps

SHORTEST, LONGEST, WIDTH = 2000, 4000, 256

options = parse_options(__doc__)
weights = torch.randn(WIDTH, device=DEVICE)
scores = torch.zeros(LONGEST, device=DEVICE)
results = []
with torch.no_grad():
    for step in steps(options, period=0.1):
        length = LONGEST if options.fixed else SHORTEST + step % (LONGEST - SHORTEST)
        score = torch.ones(length, WIDTH, device=DEVICE).mul(weights).sum(dim=0)
        if options.fixed:
            scores[step % LONGEST] = score.max()
        else:
            results.append(score)
