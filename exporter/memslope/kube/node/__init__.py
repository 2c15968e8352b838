"""The agent on a node: it watches pods from the host's PID namespace, and injects nothing."""
