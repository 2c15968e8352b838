"""Tells the agent of exceptions for lack of GPU memory, /dev/shm or file descriptors."""
