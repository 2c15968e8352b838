"""Deaths by memory: whether there was one, whose it was, and what the memory had been doing."""
