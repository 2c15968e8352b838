"""Finds how far training has come, by reading the job's state when the agent asks. Nothing is patched."""
