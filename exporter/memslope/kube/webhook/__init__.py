"""The injector: an admission webhook that adds the sidecar to new pods."""
