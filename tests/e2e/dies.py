"""A trainer that holds 40 MiB and then dies: dies.py spike|too-small|worker|kill-9.

It asks for at most 512 MiB, and runs for at most 15 minutes.
"""

import os
import signal
import sys
import time

MIB, LEVEL_SECONDS = 2**20, 35


def fill(pause):
    return [(b"x" * (8 * MIB), time.sleep(pause)) for _ in range(64)]


how, weights = sys.argv[1], b"x" * (40 * MIB)
if how == "too-small":
    fill(0.3)
elif how == "worker" and os.fork():
    os.wait()
    time.sleep(840)
else:
    time.sleep(LEVEL_SECONDS)
    if how == "kill-9":
        os.kill(os.getpid(), signal.SIGKILL)
    fill(0)
