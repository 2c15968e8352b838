"""Host memory of processes, of groups of workers, and of containers."""
