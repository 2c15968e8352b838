"""A new 42 MiB network, optimizer and scheduler each round. A reference cycle keeps the old ones: a staircase.

The fix: give the scheduler a plain function, not a method of the object that holds it.
"""

import gc

import torch
from harness import DEVICE, parse_options, steps

WIDTH = 3318


def decay(step: int) -> float:
    return 0.99**step


class Trial:
    def __init__(self, fixed: bool) -> None:
        self.network = torch.nn.Linear(WIDTH, WIDTH, device=DEVICE)
        self.optimizer = torch.optim.SGD(self.network.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, decay if fixed else self.decay)

    def decay(self, step: int) -> float:
        return decay(step)

    def train(self) -> None:
        self.network(torch.randn(4, WIDTH, device=DEVICE)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scheduler.step()
        # A long round moves its objects to the oldest generation, which is seldom collected. This does it at once.
        gc.collect(1)


options = parse_options(__doc__)
for _ in steps(options, period=0.6):
    trial = Trial(options.fixed)
    trial.train()
