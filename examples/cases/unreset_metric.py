"""A metric keeps each batch's predictions until it is reset, and nobody resets it.

The fix: reset it once it has been computed.
"""

import torch
from harness import DEVICE, parse_options, steps


class Accuracy:
    def __init__(self) -> None:
        self.predictions: list[torch.Tensor] = []

    def update(self, logits: torch.Tensor) -> None:
        self.predictions.append(logits.detach())

    def compute(self) -> float:
        return sum(float((logits.argmax(1) == 0).float().mean()) for logits in self.predictions[-10:]) / 10

    def reset(self) -> None:
        self.predictions.clear()


def train() -> None:
    options = parse_options(__doc__)
    network, metric = torch.nn.Linear(16, 1000).to(DEVICE), Accuracy()
    for step in steps(options, period=0.03):
        metric.update(network(torch.randn(128, 16, device=DEVICE)))
        if step % 10 == 9:
            metric.compute()
            if options.fixed:
                metric.reset()


train()
