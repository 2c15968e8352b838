"""Heap snapshots, and what grows from one to the next. All but `references` runs only in a copy of the job."""
