"""A trainer with two forked workers: trainer.py MIB_PER_SECOND SECONDS. It takes at most 1 GiB and 15 minutes."""

import ctypes
import os
import sys
import time

MIB = 2**20
rate, start = float(sys.argv[1]), time.monotonic()
end = start + min(900, float(sys.argv[2]))

data = b"x" * (24 * MIB)
for _ in range(2):
    if not os.fork():
        ctypes.CDLL(None).prctl(15, b"pt_data_worker")
        time.sleep(end - start)
        os._exit(0)

kept = []
while time.monotonic() < end and len(kept) < 4 * 1024:
    while len(kept) < 4 * rate * (time.monotonic() - start):
        kept.append(b"x" * (MIB // 4))
    time.sleep(0.05)
