"""The long-running side of `memslope run` and `memslope agent`: the sampling loop and what it feeds."""
