"""When Slurm will end the job that memslope runs in."""

import os
import subprocess
from contextlib import suppress

_SQUEUE_SECONDS = 3.0


def slurm_end_time() -> float | None:
    """The Unix time at which the job's time limit is up, or None outside Slurm or if it cannot be told."""
    told = os.environ.get("SLURM_JOB_END_TIME", "")
    job = os.environ.get("SLURM_JOB_ID", "")
    # Slurm sets the variable since release 23.02.
    if not told and job.isdecimal():
        with suppress(OSError, subprocess.SubprocessError):
            told = subprocess.run(
                ["squeue", "--noheader", f"--jobs={job}", "--format=%e"],
                env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SQUEUE_SECONDS,
                check=True,
                text=True,
                errors="replace",
            ).stdout.strip()
    return float(told) if told.isdecimal() else None
