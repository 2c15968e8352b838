"""How a pod gets the sidecar: pure functions from a pod to a JSON patch, for the webhook and `memslope inject`."""
