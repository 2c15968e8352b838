"""Notices a launcher such as `srun` or `docker run`, whose tasks are not its descendants and so go unseen."""
