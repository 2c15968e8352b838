"""Closer looks at processes: their probes' counters at each sample, and more once they grow."""
