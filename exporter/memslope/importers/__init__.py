"""Readers of saved runs, one for each file format, and the format of memslope's own recordings."""
