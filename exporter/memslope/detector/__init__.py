"""Verdict, rate and forecast of one series, as docs/detection.md explains them. Pure: no I/O and no clock."""
