"""Jobs for memslope to watch: job.py BEHAVIOUR [SECONDS [ARGUMENT]]. None runs over 90 s or takes over 1 GiB."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import threading
import time

MIB, PAGE = 2**20, 4096
SECONDS = min(90.0, float(sys.argv[2])) if len(sys.argv) > 2 else 90.0
END = time.monotonic() + SECONDS


def ticks(period=0.05, most=10**6):
    """Paced by the clock, so that a busy machine does not change the rate."""
    start = time.monotonic()
    for count in range(most):
        time.sleep(max(0, start + count * period - time.monotonic()))
        if time.monotonic() >= END:
            return
        yield count


def fork(work):
    if pid := os.fork():
        return pid
    work()
    os._exit(0)


def rest():
    time.sleep(max(0, END - time.monotonic()))


def flat(mib=30):
    held = b"x" * (int(mib) * MIB)
    print("ready", os.getpid(), flush=True)
    rest()
    return held


def leak(mib_per_second=10):
    step = int(float(mib_per_second) * MIB / 20)
    return [b"x" * step for _ in ticks(most=1024 * MIB // step)]


def copy_on_write():
    """RSS stays flat while two workers copy 10 MiB a second of their parent's 256 MiB."""
    data = bytearray(b"x") * (256 * MIB)

    def touch():
        for tick in ticks(most=1024):
            for offset in range(tick * MIB // 4, (tick + 1) * MIB // 4, PAGE):
                data[offset] = 1

    fork(touch)
    fork(touch)
    rest()


def idle_forks():
    data = b"x" * (200 * MIB)
    for _ in range(4):
        fork(rest)
    print("ready", len(data), flush=True)
    rest()


def pile_up():
    for _ in ticks(0.25, most=150):
        fork(lambda: (b"x" * (4 * MIB), rest()))


def epochs():
    for _ in ticks(0.5):
        for pid in [fork(lambda: (b"x" * (8 * MIB), time.sleep(0.4))) for _ in range(2)]:
            os.waitpid(pid, 0)


def mapped_file(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for tick in ticks(0.12, most=len(data) // MIB):
            for offset in range(tick * MIB, (tick + 1) * MIB, PAGE):
                data[offset]
        print("ready", flush=True)
        rest()


def shm_files():
    for tick in ticks(most=400):
        with open(f"/dev/shm/batch-{tick}", "wb") as file:
            file.write(b"x" * (MIB // 2))


def shared_maps():
    kept = []
    for _ in ticks(most=1024):
        kept.append(mmap.mmap(-1, MIB // 2))
        kept[-1].write(b"x" * (MIB // 2))


def descriptors():
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(100)]
    print("ready", len(os.listdir("/proc/self/fd")) - 1, len(held), flush=True)
    rest()


def renamed(name):
    ctypes.CDLL(None).prctl(15, os.fsencode(name))
    flat()


def churn():
    while time.monotonic() < END:
        subprocess.run(["true"], check=True)
        os.waitpid(fork(lambda: None), 0)


def told():
    """Each SIGUSR1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    print("ready", flush=True)
    while signal.sigtimedwait({signal.SIGUSR1}, max(0, END - time.monotonic())):
        yield


def swarm(count):
    """That many children, up to a hundred at a time, each of which lives for a sample or two."""
    for _ in told():
        for number in range(int(count) + 100):
            if number >= 100:
                os.wait()
            if number < int(count):
                os.posix_spawnp("sleep", ["sleep", "0.15"], {})
        print("done", flush=True)


def grows_when_told():
    kept = []
    for count, _ in zip(range(1, 20), told(), strict=False):
        kept.append(b"x" * (40 * MIB))
        print("grown", count, flush=True)


def orphan():
    os.waitpid(fork(lambda: fork(flat)), 0)
    rest()


def main_thread_ends():
    threading.Thread(target=flat, args=(50,)).start()
    ctypes.CDLL(None).pthread_exit(None)


def signals():
    """Prints each signal that it gets, until SIGUSR2."""
    awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("ready", flush=True)
    while (received := signal.sigtimedwait(awaited, SECONDS)) and received.si_signo != signal.SIGUSR2:
        print("got", signal.Signals(received.si_signo).name, flush=True)


def progress_bar():
    kept = []
    for tick in ticks(most=1024):
        kept.append(b"x" * MIB)
        os.write(2, f"\rstep {tick:04} [#####     ]".encode())


globals()[sys.argv[1]](*sys.argv[3:])
