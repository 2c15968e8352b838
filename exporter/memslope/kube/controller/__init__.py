"""The controller: it annotates leaking pods, and restarts those that ask for it. Start reading at reconciler.py."""
