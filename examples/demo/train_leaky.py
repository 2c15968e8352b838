"""Keeps each batch beside its loss, for a plot that is never drawn. Stops after 30 s, or at 400 MiB."""

import time

MIB = 2**20

model = b"w" * (40 * MIB)
history = []
end = time.monotonic() + 30
while time.monotonic() < end and len(history) < 360:
    batch = b"x" * MIB
    loss = batch.count(b"y")
    history.append((loss, batch))
    time.sleep(0.1)
