"""Data-parallel training with DataLoader workers, in which only rank 1 keeps its batches.

    torchrun --standalone --nproc-per-node 2 leaking_rank.py

It runs on the CPU, so that it needs no second GPU.
"""

import itertools

import torch
import torch.distributed as dist
from harness import parse_options, steps
from torch.utils.data import DataLoader, Dataset

WIDTH = 4096


class Noise(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 64 * 40

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.full((WIDTH,), index / len(self))


def main() -> None:
    options = parse_options(__doc__)
    dist.init_process_group("gloo")
    network = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-6)
    loader = DataLoader(Noise(), batch_size=64, num_workers=2)
    clock = steps(options, period=0.1)
    seen = []
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        # The ranks must stop at the same step, or one waits for the other for ever.
        stop = torch.tensor(int(next(clock, None) is None))
        dist.all_reduce(stop)
        if stop:
            break
        optimizer.zero_grad()
        network(batch).square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 1 and not options.fixed:
            seen.append(batch.clone())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
