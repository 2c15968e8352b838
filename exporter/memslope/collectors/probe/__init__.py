"""The agent's client of the probes that run inside the job. Their answers are checked like any other input."""
