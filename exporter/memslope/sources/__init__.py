"""Readers of the kernel and the GPU driver. Each gives plain values and fails alone."""
