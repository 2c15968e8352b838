"""Saved samples, one module per format."""
