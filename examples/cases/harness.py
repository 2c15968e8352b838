"""What the PyTorch examples share: options, a device, and caps on time and memory."""

import argparse
import itertools
import resource
import time
from collections.abc import Iterator

import torch

MIB = 2**20
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fixed", action="store_true", help="run the twin that does not leak")
    parser.add_argument("--seconds", type=float, default=60, help="stop after this long")
    parser.add_argument("--max-mib", type=int, default=4096, help="stop after growing this much")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return parser.parse_args()


def steps(options: argparse.Namespace, period: float) -> Iterator[int]:
    """At most one step every `period` seconds, as if the model were large, until a cap is reached."""
    start, before = time.monotonic(), _peak_bytes()
    for step in itertools.count():
        began = time.monotonic()
        if began - start > options.seconds or _peak_bytes() - before > options.max_mib * MIB:
            return
        yield step
        time.sleep(max(0.0, began + period - time.monotonic()))


def _peak_bytes() -> int:
    gpu = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + gpu
