"""The signals that stop a daemon. It blocks them before it starts a thread, and waits for them on its main one."""

import signal

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
SIGNAL_STATUS_BASE = 128  # A shell reports a death by signal N as 128 + N.


def wait_for_stop(seconds: float) -> bool:
    """Wait at most this long for one of those, and return whether it has come."""
    received = signal.sigtimedwait(STOP_SIGNALS, seconds)
    # If the process is frozen until after that time, Python returns a record that was never filled in.
    return received is not None and received.si_signo in STOP_SIGNALS
