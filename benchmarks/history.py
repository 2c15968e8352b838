"""The time of `memslope history` over a week of 5,000 pods, and of the fleet dashboard's deaths, on a real Prometheus.

The answer is checked against what was made up. A time is that of the whole command, with Python's start.
"""

import argparse
import json
import os
import resource
import signal
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.fleet import TimedApi
from benchmarks.history_week import HOUR, RATE, WEEK, make_jobs, write_week
from tests.support import dashboards
from tests.support.live import Launcher, memslope
from tests.support.prometheus import start_prometheus

REPEATS = 3
TARGET_SECONDS = 10


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(pid, *arguments):
    """The output, and the seconds: in all, of the command's CPU, and of Prometheus's."""

    def clocks():
        return time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), cpu_seconds(pid)

    before, done = clocks(), memslope(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout, [after - began for after, began in zip(clocks(), before, strict=True)]


def check(answer, jobs):
    told = {job["workload"]: job for job in answer["jobs"]}
    assert told.keys() == {job.name for job in jobs}
    for job in jobs:
        own = told[job.name]
        assert (own["pods"], len(own["deaths"]), len(own["leaks"])) == (job.pods, job.dies, job.leaks), (job, own)
        assert own["peak_bytes"] == job.peak or job.released, (job, own)
        if job.dies:
            assert abs(own["gpu_hours"] - job.pods * job.gpus * (job.end - job.start) / HOUR) < 0.1, (job, own)
        for leak in own["leaks"]:
            assert (leak["holder"], round(leak["slope_bytes_per_second"] / RATE, 1)) == ("trainer.history", 1), own


def time_command(url, pid, jobs, end):
    span = "--since", end - WEEK, "--until", end
    cases = {"-A": ["-A"], "-A --json": ["-A", "--json"], "-n, a twentieth": ["-n", "team-00"]}
    print(f"\n{'memslope history':24}{'s':>8}{'slowest':>9}{'its CPU':>9}{'Prometheus CPU':>16}")
    for name, arguments in cases.items():
        outputs, costs = zip(
            *(run(pid, "history", "--prometheus", url, *span, *arguments) for _ in range(REPEATS)), strict=True
        )
        if "--json" in arguments:
            check(json.loads(outputs[0]), jobs)
        wall, own, server = (statistics.median(column) for column in zip(*costs, strict=True))
        missed = "" if wall < TARGET_SECONDS else f"  over the target of {TARGET_SECONDS} s"
        print(f"  {name:22}{wall:8.1f}{max(costs)[0]:9.1f}{own:9.1f}{server:16.1f}{missed}")


def time_dashboard(api, end):
    print(f"\n{'the table of deaths':24}{'s':>8}{'rows':>9}{'peak samples':>16}")
    for name, seconds in {"6 h": 6 * HOUR, "a week": WEEK}.items():
        span = {"start": end - seconds, "end": end, "match[]": "memslope_container_death_timestamp_seconds"}
        dead = api.ask("label/workload/values", span)["data"]
        variables, first = (
            {"namespace": ".*", "dead": "|".join(dead), "__range": f"{seconds}s", "__range_s": str(seconds)},
            len(api.calls) - 1,
        )
        for target in dashboards.panels("fleet")["Deaths by memory"]["targets"]:
            query = {"query": dashboards.fill(target["expr"], variables), "time": end}
            rows = api.ask("query", query, post=True)["data"]["result"]
        times, samples = zip(*api.calls[first:], strict=True)
        print(f"  {name:22}{sum(times):8.1f}{len(rows):9}{max(samples):16,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000, help="at every moment")
    parser.add_argument("--scrape-interval", type=int, default=15, choices=(15, 30, 60))
    parser.add_argument("--released", type=float, default=0, help="the share of jobs with sidecars of release 0.1.0")
    options = parser.parse_args()
    if options.pods < 1 or not 0 <= options.released <= 1:
        parser.error("--pods must be at least 1, and --released between 0 and 1")
    # Prometheus has a session of its own, and would outlive a plain SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    end = int(time.time()) // HOUR * HOUR
    jobs = make_jobs(options.pods, end, options.released)
    with tempfile.TemporaryDirectory() as home:
        series, samples = write_week(Path(home, "data"), jobs, end, options.scrape_interval)
        launch = Launcher(Path(home))
        try:
            url, pid = start_prometheus(launch)
            api = TimedApi(url)
            version = api.ask("status/buildinfo", {})["data"]["version"]
            print(f"Prometheus {version}, {series:,} series, {samples:,} samples, {options.scrape_interval} s apart")
            print(
                f"{options.pods:,} pods at once, and {sum(job.pods for job in jobs):,} in {len(jobs):,} jobs in all: "
                f"{sum(job.dies for job in jobs):,} die and {sum(job.leaks for job in jobs):,} leak"
            )
            time_command(url, pid, jobs, end)
            time_dashboard(api, end)
        finally:
            launch.end_all(quietly=True)


if __name__ == "__main__":
    main()
