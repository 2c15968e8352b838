"""The sidecar's injection: pure functions from a pod to a patch."""
