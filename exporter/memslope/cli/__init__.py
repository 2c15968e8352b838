"""The command line: one module for each command, with its options and their checks. The work is done elsewhere."""
