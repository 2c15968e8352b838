"""The agent as a pod's sidecar. It never talks to the Kubernetes API."""
