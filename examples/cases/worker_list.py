"""DataLoader workers read a long Python list. Counting a reference writes to its page, so each worker copies the list.

The fix: keep the data in one array.
"""

import numpy as np
import torch
from harness import parse_options, steps
from torch.utils.data import DataLoader, Dataset

SAMPLES, WIDTH, BATCH = 800_000, 400, 1000


class Captions(Dataset[int]):
    def __init__(self, fixed: bool) -> None:
        self.captions = np.full(SAMPLES, b"x" * WIDTH) if fixed else [b"%0*d" % (WIDTH, n) for n in range(SAMPLES)]

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> int:
        return len(self.captions[index])


options = parse_options(__doc__)
loader = DataLoader(Captions(options.fixed), batch_size=BATCH, num_workers=2, multiprocessing_context="fork")
for _, batch in zip(steps(options, period=0.03), loader, strict=False):
    torch.sum(batch)
