"""Readers for the logs of common tools: one module a tool, each known by its header."""
