"""Reads the logs of common tools. Each tool has a module that knows its header, and `reader` does the rest."""
