"""How long `analyze` takes: over a week's recording of an eight-rank job, and over a table of a million samples."""

import argparse
import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import long_job
from memslope.agent.recorder import RecordingWriter
from memslope.agent.settings import Settings
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.sampler import SamplerSettings
from memslope.detector.detector import DEFAULT_SUSTAIN
from memslope.model.samples import Reading, Resource, Scope
from memslope.reports.json_report import build_report
from memslope.units import DAY

SAMPLES = 1_000_000
_COMPARED = ("verdict", "slope_bytes_per_second", "onset_seconds", "first_critical_seconds", "peak_bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("recording", "table"))
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--interval", type=float, nargs="+", default=(1, 5), help="By default, run's and agent's.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for interval in options.interval if options.only != "table" else ():
            measure_recording(Path(directory), options.days, interval)
        if options.only != "recording":
            measure_tables(Path(directory))


def measure_recording(directory: Path, days: float, interval: float) -> None:
    """Record the job as --record does, and analyze the file at its end and when it was largest."""
    path, largest = directory / f"run-{interval}.jsonl", directory / f"largest-{interval}.jsonl"
    writer = RecordingWriter(str(path), Settings(SamplerSettings(interval), DEFAULT_SUSTAIN))
    live, total_cost, max_cost = Analyzer(DEFAULT_SUSTAIN, will_finish=True), 0.0, 0.0
    writer.begin(0.0)
    largest.hardlink_to(path)
    current = directory / f"current-{interval}.jsonl"
    current.hardlink_to(path)
    for sample in long_job.samples(days * DAY, interval):
        findings = live.add(sample._replace(readings=list(filter(_is_followed_live, sample.readings))))
        start = time.process_time()
        writer(sample, findings)
        cost = time.process_time() - start
        total_cost, max_cost = total_cost + cost, max(max_cost, cost)
        # Thinning has put another file in its place, and the link still has the one from before.
        if not current.samefile(path):
            if current.stat().st_size > largest.stat().st_size:
                current.replace(largest)
            current.unlink(missing_ok=True)
            current.hardlink_to(path)
    writer.close()
    mean_ms, max_ms = 1000 * total_cost * interval / (days * DAY), 1000 * max_cost
    print(f"{days:g} days at {interval:g} s: recording takes {mean_ms:.1f} ms of CPU a sample, {max_ms:.0f} at most")
    _analyze("largest", largest)
    _print_findings("recorded", _analyze("final", path))
    _print_findings("live", build_report([(None, live.finish())]))


def _is_followed_live(reading: Reading) -> bool:
    """The series that leak, and the one with spikes. A live analysis of all 75 would take half an hour more."""
    subject = reading.subject
    is_rank = subject.role == "rank" and subject.rank in (0, long_job.LEAKING_RANK)
    return subject.resource is Resource.HOST and (is_rank or subject.scope is Scope.CONTAINER)


def _analyze(name: str, path: Path) -> Any:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "memslope", "analyze", "--json", path], check=True, capture_output=True
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"  {name} file: {path.stat().st_size / 1e6:.0f} MB, analyzed in {seconds:.0f} s, with {cpu:.0f} s of CPU",
        flush=True,
    )
    return json.loads(done.stdout)


def _print_findings(name: str, report: Any) -> None:
    """The deaths, and each series that is not stable or has the spikes."""
    print(f"  {name}: deaths", [(death["pattern"], death["rank"], death["seconds"]) for death in report["deaths"]])
    for series in report["series"]:
        has_spikes = (series["role"], series["rank"], series["resource"]) == ("rank", 0, "host")
        if series["verdict"] != "stable" or series["former_leak"] or has_spikes:
            figures = {key: series[key] for key in (*_COMPARED, "cause")}
            print(f"    {series['scope']} {series['resource']}, rank {series['rank']}:", figures, flush=True)


def measure_tables(directory: Path) -> None:
    """Analyze tables, beside a pass of Python's csv module over each."""
    rng = random.Random(0)
    path = directory / "run.csv"
    for interval in 1, 15, 60:
        for name, rate in ("flat", 0), ("leaking", 1e5):
            rows = (f"{n * interval},{4e9 + rate * n * interval + rng.gauss(0, 5e6):.0f}\n" for n in range(SAMPLES))
            path.write_text("seconds,bytes\n" + "".join(rows))
            start = time.perf_counter()
            with path.open() as file:
                sum(float(row["bytes"]) for row in csv.DictReader(file))
            reading = time.perf_counter() - start
            subprocess.run([sys.executable, "-m", "memslope", "analyze", path], check=True, capture_output=True)
            judging = time.perf_counter() - start - reading
            print(f"every {interval:2} s, {name:7}  {judging:5.1f} s, {judging / reading:.0f} times csv.DictReader")


if __name__ == "__main__":
    main()
