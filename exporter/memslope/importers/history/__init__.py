"""Reads the deaths, leaks and peaks of past jobs from Prometheus. `reader.read_history` puts them together."""
