"""The admission webhook that injects the sidecar."""
