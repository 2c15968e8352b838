"""HTTP: the server that every daemon uses, its /metrics route, and the client of Prometheus's query API."""
