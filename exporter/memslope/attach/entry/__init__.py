"""Gets a running CPython to start a thread that runs some source code. docs/attach.md explains why that is safe."""
