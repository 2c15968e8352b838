"""Parsers of /proc and cgroup files. They return plain values, and raise OSError."""
