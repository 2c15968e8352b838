"""History, verdict and forecast of one series. Pure: no I/O and no clock."""
