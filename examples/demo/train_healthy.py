"""The larger of the two. It loads a model, fills a cache and spikes at each checkpoint, but does not leak."""

import time
from collections import deque

MIB = 2**20

model = b"w" * (150 * MIB)
cache = deque(maxlen=30)
history = []
end = time.monotonic() + 30
while time.monotonic() < end:
    batch = b"x" * MIB
    cache.append(batch)
    history.append(batch.count(b"y"))
    checkpoint = model[: 60 * MIB] if len(history) % 50 > 44 else None
    time.sleep(0.1)
