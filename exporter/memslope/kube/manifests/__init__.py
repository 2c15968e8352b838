"""The sidecar, written into manifests for clusters that want no webhook."""
