"""`memslope inject`: writes the sidecar into manifest files, for clusters that want no webhook."""
