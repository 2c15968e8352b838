"""Findings as metrics, JSON and text."""
