"""GPU memory, read by a helper process because an NVML call can hang or crash."""
