"""`kubectl memslope POD --attach`: `memslope attach` in an ephemeral container, and the command that adds it."""
