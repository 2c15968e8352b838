"""Measures memory. Each collector reads one kind of source and fails alone; `sampler` joins them in a sample."""
