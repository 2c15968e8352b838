"""The signals that stop a daemon. It blocks them before it starts a thread, and waits for them on its main one."""

import signal

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
