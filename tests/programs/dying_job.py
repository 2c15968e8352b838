"""Jobs that die of memory, and jobs that only seem to. Usage: dying_job.py NAME [ARGUMENT]"""

import os
import signal
import sys
import time

MIB = 2**20
MAX_MIB = 600
kept = []


def take(mebibytes, pause=0.0, step=4):
    blocks = []
    for _ in range(min(mebibytes, MAX_MIB) // step):
        blocks.append(b"x" * step * MIB)
        time.sleep(pause)
    return blocks


def level(mebibytes=100):
    """Holds that much until a line comes."""
    kept.append(take(mebibytes))
    print("level", flush=True)
    sys.stdin.readline()


def spike():
    level()
    take(MAX_MIB)


def too_small():
    take(MAX_MIB, 0.01)


def peak():
    level()
    take(120)
    if sys.argv[2:] != ["at-the-end"]:
        print("peaked", flush=True)
        sys.stdin.readline()


def worker():
    """The parent is the larger of the two, until the worker spikes."""
    if not (child := os.fork()):
        level(20)
        take(MAX_MIB)
        os._exit(0)
    kept.append(take(80))
    os.waitpid(child, 0)
    print("went on", flush=True)
    sys.stdin.readline()


def killed():
    level(360)
    os.kill(os.getpid(), signal.SIGKILL)


def raises():
    level(360)
    raise ValueError("an ordinary bug")


def descriptors():
    try:
        while True:
            kept.append(os.open(os.devnull, os.O_RDONLY))
            time.sleep(0.05)
    except OSError:
        time.sleep(0.3)
        sys.exit(int(sys.argv[2]))


def shm():
    level(20)
    with open("/dev/shm/batch", "wb") as file:
        file.write(b"x" * 100 * MIB)


signal.alarm(100)
globals()[sys.argv[1]]()
