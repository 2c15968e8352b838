"""Turns samples into findings: a verdict, a forecast and a cause for each series. No I/O."""
