"""A small HTTP server that slow or hostile clients cannot use up."""
