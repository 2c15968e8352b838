"""A figure is drawn for each report and never closed, so pyplot keeps them all.

The fix: close each figure.
"""

import gc
import io

import matplotlib.pyplot as plt
import torch
from harness import parse_options, steps

options = parse_options(__doc__)
plt.switch_backend("agg")
plt.rcParams["figure.max_open_warning"] = 0
# A closed figure is a cycle. With the libraries set aside, collecting it at once costs little.
gc.freeze()
for _ in steps(options, period=0.25):
    figure, axes = plt.subplots()
    axes.imshow(torch.rand(512, 512).numpy())
    figure.savefig(io.BytesIO(), format="raw")
    if options.fixed:
        plt.close(figure)
        gc.collect()
