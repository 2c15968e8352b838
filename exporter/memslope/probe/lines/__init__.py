"""Finds the line of the job's own code that keeps or makes memory."""
