"""A C function returns a buffer that its caller must free, and the Python around it does not.

The fix: free it.
"""

import ctypes

import torch
from harness import parse_options, steps

options = parse_options(__doc__)
library = ctypes.CDLL(None)
library.strdup.restype, library.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
document, network = b"x" * 400_000, torch.nn.Linear(64, 1)
losses = []
for _ in steps(options, period=0.03):
    decoded = library.strdup(document)
    losses.append(network(torch.randn(8, 64)).sum().item())
    if options.fixed:
        library.free(decoded)
