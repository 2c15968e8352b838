"""Finds why a series grows. A wrong cause is worse than none, so each rule wants most of the growth explained."""
