"""GPU memory. Everything that is specific to a vendor is under `vendors`."""
