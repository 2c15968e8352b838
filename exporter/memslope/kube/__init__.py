"""Kubernetes: the sidecar's injection, the agent in a pod, and the agent on a node."""
