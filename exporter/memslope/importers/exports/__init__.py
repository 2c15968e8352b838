"""Readers for the tables that known tools export: one module a tool, each known by its header."""
