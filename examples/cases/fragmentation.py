"""Batches sorted by length each need a slightly larger block than any that was freed. Live tensors stay small,
but the allocator's reserve grows: PyTorch's cache on a GPU, the C library's heap on a CPU.

The fix: pad batches into one buffer, and write results into one tensor. On a GPU, another is to set
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
"""

import torch
from harness import DEVICE, parse_options, steps

SHORTEST, LONGEST, BATCH, SAMPLES = 2000, 4000, 8, 50_000
# PyTorch's cache cuts small blocks from common segments. Only one of over 10 MiB gets a segment of its own size.
WIDTH = 16384 if DEVICE.type == "cuda" else 256

options = parse_options(__doc__)
weights = torch.randn(WIDTH, device=DEVICE)
# These fill the small holes that start-up left in the heap. Otherwise it is luck whether the results that are kept
# go into those holes, or between the large blocks, where they keep freed ones from being joined.
labels = [torch.tensor(sample % 10) for sample in range(SAMPLES)]
padded, scores = torch.zeros(LONGEST, WIDTH, device=DEVICE), torch.zeros(LONGEST, BATCH, device=DEVICE)
results = []
with torch.no_grad():
    for step in steps(options, period=0.1):
        if options.fixed:
            scores[step % LONGEST] = padded.fill_(1).mul_(weights).view(BATCH, -1).amax(dim=1)
        else:
            length = SHORTEST + step % (LONGEST - SHORTEST)
            results.append([part.max() for part in torch.ones(length, WIDTH, device=DEVICE).mul(weights).chunk(BATCH)])
