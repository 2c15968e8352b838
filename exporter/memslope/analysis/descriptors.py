"""Open file descriptors as a series: one more thing that a process can run out of."""

from memslope.model.samples import BYTES_PER_DESCRIPTOR, Basis, Reading, Resource

MIN_NEW_DESCRIPTORS = 16  # A process needs this many more than its fewest to be worth a detector.


def descriptor_reading(process: Reading) -> Reading:
    """A process's descriptors against its own limit, as a reading."""
    size = (process.details.descriptors or 0) * BYTES_PER_DESCRIPTOR
    limit = (process.details.descriptor_limit or 0) * BYTES_PER_DESCRIPTOR or None
    subject = process.subject._replace(resource=Resource.FDS)
    return Reading(descriptor_key(process.key), subject, size, limit=limit, occupied=size, basis=Basis.COUNT)


def descriptor_key(process_key: str) -> str:
    return f"{process_key}/fds"
