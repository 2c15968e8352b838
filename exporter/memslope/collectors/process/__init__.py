"""Finds the watched processes, and their names, roles and ranks."""
