"""`memslope attach`: watches a job that is already running for a short time, with the probe loaded into it."""
