"""A job that is as hard to attach to as can be, and checks itself: busy_job.py [timer] [pending] [threads].

Its main thread computes with vector registers and calls malloc. Each SIGUSR1 is answered by a line with its number.
`timer` adds a handler that raises 200 times a second, `pending` pending calls of its own, and `threads` threads that
allocate and that come and go. SIGUSR2 ends it with a line of JSON. It takes at most 2 GiB and two hours.
"""

import ctypes
import hashlib
import json
import math
import os
import random
import resource
import signal
import sys
import threading
import time
import zlib

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
libc = ctypes.PyDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
DATA = random.Random(0).randbytes(2000)
counts = dict.fromkeys(("steps", "wrong", "raised", "caught", "answered"), 0)
is_running, may_raise, end = True, False, time.monotonic() + 7200


class TickError(Exception):
    pass


def answer(*_):
    counts["answered"] += 1
    os.write(1, b"%d\n" % counts["answered"])


def tick(_, frame):
    global may_raise
    # Inside another handler, it would lose that one's answer.
    while frame and frame.f_code not in (answer.__code__, tick.__code__):
        frame = frame.f_back
    if may_raise and not frame:
        may_raise = False
        counts["raised"] += 1
        raise TickError


def stop(*_):
    global is_running
    is_running = False


def compute():
    return hashlib.sha256(DATA * 1).digest(), zlib.crc32(DATA), sum(math.sin(number) for number in range(50))


def allocate():
    blocks = [bytearray(random.choice((600, 9000, 200_000))) for _ in range(20)]
    libc.free(libc.malloc(len(blocks) << 10))


def churn():
    while is_running:
        worker = threading.Thread(target=allocate)
        worker.start()
        allocate()
        worker.join()


def state():
    mask = sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])))
    stack = ctypes.create_string_buffer(24)
    libc.sigaltstack(None, stack)
    return [mask, stack.raw.hex(), list(sys.path), repr(sys.meta_path), repr(sys.gettrace()), sorted(globals())]


def main():
    global may_raise
    __import__("faulthandler").enable()  # It has a signal stack.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
    signal.signal(signal.SIGUSR1, answer)
    signal.signal(signal.SIGUSR2, stop)
    if "timer" in sys.argv:
        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    for _ in range(2 if "threads" in sys.argv else 0):
        threading.Thread(target=churn).start()
    sys.setswitchinterval(0.001)
    right, before = compute(), state()
    nothing = ctypes.cast(libc.PyErr_Occurred, ctypes.c_void_p)
    os.write(1, b"0\n")
    while is_running and time.monotonic() < end:
        try:
            may_raise = True
            for _ in range(10):
                counts["wrong"] += compute() != right
            may_raise = False
        except TickError:
            counts["caught"] += 1
        allocate()
        for _ in range(20 if "pending" in sys.argv else 0):
            libc.Py_AddPendingCall(nothing, None)
        counts["steps"] += 1
    stop()
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(json.dumps({**counts, "is_as_before": state() == before}))


main()
