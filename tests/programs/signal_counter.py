"""Prints the number of each signal that it gets, with the value sent along, until it gets the last real-time one."""

import os
import signal
import threading

signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
deadline = threading.Timer(120, os._exit, [1])
deadline.daemon = True
deadline.start()
print("ready", flush=True)
while (info := signal.sigwaitinfo(signal.valid_signals())).si_signo != signal.SIGRTMAX:
    print(f"got {info.si_signo}={info.si_status}.", flush=True)
