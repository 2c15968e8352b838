"""Logging keeps `loss`, and with it the graph of each step: a slow, straight line.

The fix: keep `loss.item()`.
"""

import torch
from harness import DEVICE, parse_options, steps

options = parse_options(__doc__)
network = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)).to(DEVICE)
optimizer = torch.optim.SGD(network.parameters(), lr=0.01)


def batch_loss() -> torch.Tensor:
    inputs = torch.randn(128, 256, device=DEVICE)
    return torch.nn.functional.mse_loss(network(inputs), inputs[:, :1])


validation_losses: list[torch.Tensor | float] = []
for _ in steps(options, period=0.02):
    optimizer.zero_grad()
    batch_loss().backward()
    optimizer.step()
    loss = batch_loss()
    validation_losses.append(loss.item() if options.fixed else loss)
