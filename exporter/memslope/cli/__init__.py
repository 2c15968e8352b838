"""One thin module per command. Heavy imports stay inside the command that needs them."""
