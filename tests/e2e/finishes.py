"""A trainer that leaks 0.5 MiB a second, and succeeds once there is a file /tmp/finish. It fails after 15 minutes."""

import os
import sys
import time


class Logger:
    def __init__(self):
        self.history = []

    def log(self, batch):
        self.history.append(batch)


logger = Logger()
for _ in range(18000):
    logger.log(os.urandom(26_000))
    time.sleep(0.05)
    if os.path.exists("/tmp/finish"):
        sys.exit(0)
sys.exit(1)
