"""Finds memory leaks in training jobs before they kill the job."""

__version__ = "0.1.0"
