"""A pod's deaths by memory, as the controller, the node agent and `kubectl memslope` all find them."""
