"""The agent's side of the probe. What comes from there is the job's word, and is checked like any input."""
