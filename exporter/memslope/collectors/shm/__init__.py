"""The use of /dev/shm, which has a size of its own, and the part of that use that is the job's."""

from memslope.collectors.shm.collector import ShmCollector

__all__ = ["ShmCollector"]
