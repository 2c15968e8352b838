"""Estimates the shared memory that a process maps without having created it, such as a data set in /dev/shm."""


class RemappedMemory:
    """Shared pages that existed before they were mapped. They raise a process's RSS, but take no new memory."""

    __slots__ = ("_elsewhere", "bytes")

    def __init__(self) -> None:
        self.bytes = 0
        self._elsewhere: int | None = None

    def update(self, mapped: int, on_machine: int | None) -> int:
        """How much of `mapped` came to be mapped while the machine's shared memory did not grow."""
        if on_machine is None or on_machine < mapped / 2:
            self.bytes, self._elsewhere = 0, None
        else:
            elsewhere = on_machine - mapped
            self.bytes = min(
                mapped, max(0, self.bytes + (0 if self._elsewhere is None else self._elsewhere - elsewhere))
            )
            self._elsewhere = elsewhere
        return self.bytes
