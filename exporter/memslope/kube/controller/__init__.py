"""The controller: it marks leaking pods, and restarts those that ask for it where that helps the job."""
