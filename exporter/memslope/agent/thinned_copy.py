"""Replaces a recording by a thinned copy of it, a little at each sample, while the recording goes on."""

import errno
import os
import stat
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain

from memslope.importers.recording import Recorder, Recording
from memslope.importers.recording_thinning import ThinningPlan, thin
from memslope.model.samples import Sample
from memslope.units import MIB

_SAMPLES_PER_STEP = 16  # So the recording gains a sixteenth while it is copied.
_SYNC_BYTES = MIB  # Waiting for the disk once, at the end, would hold up a sample for seconds.


def remove_copy(path: str) -> None:
    """Remove the unfinished copy of a recording, if there is one."""
    with suppress(OSError):
        os.unlink(_copy_path(path))


def replace_by_thinned_copy(
    recorder: Recorder, moments: Sequence[float], *, count: int, max_size: float
) -> Generator[Recorder | None, None, None]:
    """Yields None after each step of the work, and at last the recorder that is to go on in place of `recorder`.

    The samples so far are thinned to about `count`, least of all near `moments`. The recording is untouched until
    one rename replaces it, so a kill loses nothing. An OSError, or closing this generator, removes the copy.
    That is a SizeLimitError if the thinned samples take more than `max_size`.
    """
    path, copied, end = _present_path(recorder), recorder.size, recorder.last.time
    header, samples_then, readings_then = recorder.header, recorder.samples, recorder.readings
    with ExitStack() as cleanup, open(path, encoding="utf-8", errors="replace") as source:
        remove_copy(path)
        os.close(os.open(_copy_path(path), os.O_CREAT | os.O_EXCL, 0o600))
        cleanup.callback(remove_copy, path)
        copy = cleanup.enter_context(closing(Recorder(_copy_path(path), header._replace(thinned=True))))

        samples = _until(end, Recording(source).samples())
        first, synced = next(samples), 0
        plan = ThinningPlan(first.time, end, moments, count, interval=header.interval, sustain=header.sustain)
        for position, ready in enumerate(thin(chain([first], samples), plan), 1):
            for sample in ready:
                copy.add(sample, max_size)
            if copy.size - synced >= _SYNC_BYTES:
                copy.sync()
                synced = copy.size
            if position % _SAMPLES_PER_STEP == 0:
                yield None

        # The sample at `end` is kept as it was, so the changes that were recorded since then apply to the copy too.
        step_bytes = max(_SYNC_BYTES, _SAMPLES_PER_STEP * recorder.size // recorder.samples)
        while lines := os.pread(source.fileno(), step_bytes, copied):
            copy.append_lines(lines)
            copied += len(lines)
            if copied < recorder.size:
                copy.sync()
                yield None
        _copy_permissions(recorder, copy)
        copy.sync()
        if _present_path(recorder) != path:
            raise OSError(errno.ESTALE, "it was moved meanwhile")
        os.replace(_copy_path(path), path)
        cleanup.pop_all()
    copy.take_over(recorder)
    copy.samples += recorder.samples - samples_then
    copy.readings += recorder.readings - readings_then
    yield copy


def _copy_path(path: str) -> str:
    directory, name = os.path.split(os.path.realpath(path))
    return os.path.join(directory, f".{name}.thinning")


def _present_path(recorder: Recorder) -> str:
    """Where the file is now. Another run may have moved it aside, and have a recording of its own at the old path."""
    path = os.readlink(f"/proc/self/fd/{recorder.fileno()}")
    if not os.path.samestat(os.stat(path), os.fstat(recorder.fileno())):
        raise OSError(errno.ESTALE, "another file has taken its place")
    return path


def _until(end: float, samples: Iterator[Sample]) -> Iterator[Sample]:
    for sample in samples:
        yield sample
        if sample.time == end:
            return
    raise OSError(errno.EIO, "its latest sample cannot be read back")


def _copy_permissions(original: Recorder, copy: Recorder) -> None:
    found = os.fstat(original.fileno())
    # Some file systems have no owners or modes.
    with suppress(OSError):
        os.fchown(copy.fileno(), found.st_uid, found.st_gid)
    with suppress(OSError):
        os.fchmod(copy.fileno(), stat.S_IMODE(found.st_mode))
