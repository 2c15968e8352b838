"""A trainer with two forked workers: trainer.py MIB_PER_SECOND SECONDS [MIB_TO_LEAK].

It leaks at most 1 GiB, and runs for at most 15 minutes.
Rank 1 of an indexed Job leaks first, and twice as fast as the others. SIGUSR1 mends the leak.
"""

import ctypes
import math
import os
import signal
import sys
import time

MIB = 2**20
rate, start = float(sys.argv[1]), time.monotonic()
end = start + min(900, float(sys.argv[2]))
pieces = 4 * int(sys.argv[3]) if sys.argv[3:] else math.inf
index = os.environ.get("JOB_COMPLETION_INDEX")
rate, onset = (2 * rate, start) if index == "1" else (rate, start + (8 if index else 0))
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

data = b"x" * (24 * MIB)
for _ in range(2):
    if not os.fork():
        ctypes.CDLL(None).prctl(15, b"pt_data_worker")
        time.sleep(end - start)
        os._exit(0)

kept = []
while time.monotonic() < end and len(kept) < 4 * 1024:
    while len(kept) < min(pieces, 4 * rate * (time.monotonic() - onset)):
        kept.append(b"x" * (MIB // 4))
    if signal.sigtimedwait({signal.SIGUSR1}, 0.05):
        rate = 0
