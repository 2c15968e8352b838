"""Shared memory that a process maps without making it, such as a data set in /dev/shm."""


class Remapping:
    """Touching such pages raises the process's figure though no memory is taken. The machine's figure tells."""

    __slots__ = ("_gap", "bytes")

    def __init__(self) -> None:
        self.bytes = 0
        self._gap: int | None = None

    def update(self, mapped: int, on_machine: int | None) -> int:
        """How much of `mapped` came to be mapped while the machine's shared memory did not grow."""
        if on_machine is None or on_machine < mapped / 2:
            self.bytes, self._gap = 0, None
        else:
            gap = on_machine - mapped
            self.bytes = min(mapped, max(0, self.bytes + (0 if self._gap is None else self._gap - gap)))
            self._gap = gap
        return self.bytes
