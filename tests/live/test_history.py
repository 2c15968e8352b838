"""`history`, `analyze --job` and the table of deaths, against a real Prometheus with a made-up past."""

import json
import socket
import subprocess
import sys
import time

import pytest

from benchmarks.history import check
from benchmarks.history_week import WEEK, make_jobs, write_week
from memslope.importers import prometheus_runs
from memslope.importers.history import reader
from memslope.importers.history.store import Selection
from memslope.importers.prometheus_runs import PrometheusQuery
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions
from memslope.reports.history_json import render_history
from memslope.reports.history_text import history_lines
from memslope.reports.saved_runs import analyze_prometheus, fetch_history
from memslope.web.query_api import QueryApi
from tests.support import dashboards
from tests.support.cgroups import LIMIT
from tests.support.live import GIB, MIB, ROOT, Launcher, memslope, select, the, wait_for
from tests.support.past_jobs import BEGIN, END, HOSTILE, at, past
from tests.support.prometheus import backfill, start_prometheus

SPAN = "--since", BEGIN, "--until", END


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    launch = Launcher(tmp_path_factory.mktemp("prometheus"))
    backfill(launch.directory, past())
    try:
        yield start_prometheus(launch, "--storage.tsdb.retention.time=3d")[0]
    finally:
        launch.end_all()


def history(url, namespace=None, start=BEGIN, end=END):
    return fetch_history(url, {}, Selection(namespace), start, end)


def text(found, width=200, top=10):
    return " ".join(line.strip() for line, _ in history_lines(found, "a place", width, top))


def by_name(found):
    return {job["workload"]: job for job in json.loads(render_history(found))["jobs"]}


@pytest.fixture(scope="module")
def jobs(url):
    done = memslope("history", "--prometheus", url, *SPAN, "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, done.stderr, answer["schema"]) == (0, "", 1)
    return {job["workload"]: job for job in answer["jobs"]}


def minutes(job):
    return [round((death["time"] - BEGIN) / 60, 1) for death in job["deaths"]]


def test_three_exporters_tell_of_one_death_with_the_gpu_hours_of_all_pods(jobs):
    [death] = jobs["spiky"]["deaths"]
    expected = {"time": at(180), "pod": "spiky-0", "name": "train.py", "pid": 12, "pattern": "spike", "certain": True}
    expected |= {"explanation": "It was level at 41 GiB.", "next_step": "Find what spikes."}
    assert death.items() >= (expected | {"gpus": 4, "gpu_hours": 2 * 2 + 2 * 1}).items()
    limit = the(jobs["spiky"]["containers"])["suggested_limit"]
    assert (limit["basis"], limit["need_bytes"]) == ("more-than", 64 * GIB)


def test_repeated_kills_stay_apart_and_kube_state_metrics_adds_none(jobs):
    assert minutes(jobs["loop"]) == [300, 310, 320, 330]
    assert [death["gpu_hours"] for death in jobs["loop"]["deaths"]] == [0.167] * 4
    assert jobs["loop"]["gpu_hours"] == 0.667


def test_a_kill_sets_no_limit_after_a_larger_run_or_for_a_neighbours_sake(jobs):
    for name, peak in {"reused": 10 * GIB, "crowded": 2 * GIB}.items():
        limit = jobs[name]["containers"][0]["suggested_limit"]
        assert (minutes(jobs[name]), limit["basis"], limit["need_bytes"]) == ([40], "peak", peak)
        assert (jobs[name]["gpu_hours"], jobs[name]["deaths"][0]["gpus"]) == (None, None)


def test_each_limit_that_a_job_has_had_gets_its_own_suggestion(jobs, url):
    assert [each["suggested_limit"]["basis"] for each in jobs["reused"]["containers"]] == ["peak", "more-than"]
    assert "Under another limit, pod reused-0 reached 10.0 GiB." in text(history(url), top=None)


def test_kills_under_released_sidecars(jobs):
    assert {name: minutes(jobs[name]) for name in ("counted", "recorded", "timed", "namesake")} == {
        "counted": [200, 389],
        "recorded": [201],
        "timed": [150.5],
        "namesake": [],
    }
    assert "unwatched" not in jobs
    told = [
        (death["pattern"], death["time_is_approximate"], death["limit_bytes"]) for death in jobs["counted"]["deaths"]
    ]
    assert told == [("leak", True, 2 * GIB)] * 2
    assert jobs["counted"]["gpu_hours"] == pytest.approx(289 / 60, abs=0.01)
    assert (jobs["timed"]["deaths"][0]["pattern"], jobs["timed"]["deaths"][0]["time_is_approximate"]) == (None, False)
    container = the(jobs["counted"]["containers"])
    assert (container["peak_bytes"], container["peak_is_sampled"]) == (GIB + 389 * MIB, True)


def test_leaks_with_their_rate_holder_and_line(jobs):
    outcomes = {name: the(job["leaks"])["outcome"] for name, job in jobs.items() if job["leaks"]}
    assert outcomes == {"ends": "ongoing", "cache": "levelled-off"} | dict.fromkeys(
        ("counted", HOSTILE), "container-ended"
    )
    leak = the(jobs["cache"]["leaks"])
    assert (leak["cause"], leak["holder"], leak["location"]["line"]) == ("retained-objects", "log.rows", 7)
    assert (leak["onset"], leak["last_seen"], leak["slope_bytes_per_second"]) == (at(410), at(459), GIB / 3600)


def test_limits(jobs):
    def limit(name):
        return jobs[name]["containers"][0]["suggested_limit"]

    at_end = pytest.approx((4 + 200 / 60 + 10) * GIB)
    assert (limit("ends")["basis"], limit("ends")["need_bytes"]) == ("leak-to-end", at_end)
    assert (jobs["cache"]["suggested_limit_bytes"], "leaks" in limit("cache")["text"]) == (24 * GIB, False)
    assert (jobs["near"]["peak_bytes"], limit("near")["close_peaks"]) == (8 * GIB - 100 * MIB, 3)
    assert [limit(name)["oversized"] for name in ("roomy", "unlimited", "young")] == [True, False, False]
    assert limit("unlimited")["limit_bytes"] is None
    assert [each["container"] for each in jobs["roomy"]["containers"]] == ["trainer", "logger"]
    assert (jobs["restarted"]["peak_bytes"], limit("unseen")["need_bytes"]) == (9 * GIB, GIB)
    assert the(jobs["relabelled"]["containers"])["peak_bytes"] == 5 * GIB


def test_the_queries_for_a_large_fleet_give_the_same_answer(url, jobs, monkeypatch):
    monkeypatch.setattr(reader, "MAX_SCAN_SECONDS", 0)
    assert by_name(history(url)) == jobs


def test_a_namespace_has_its_renamed_deaths_and_no_forged_ones(url, jobs):
    assert by_name(history(url, "ml")) == {name: job for name, job in jobs.items() if job["namespace"] == "ml"}
    assert the(jobs["forger"]["deaths"])["pod"] == "forger-0"


def test_a_death_before_the_span_is_left_out(url):
    assert minutes(by_name(history(url, "ml", start=at(315)))["loop"]) == [320, 330]


def test_a_jobs_text_stays_text(url, jobs):
    assert the(jobs[HOSTILE]["deaths"])["gpu_hours"] == 0.5
    shown = memslope("history", "--prometheus", url, *SPAN, "-n", "odd").stdout
    assert ("\x1b" in shown, HOSTILE.replace("\x1b", "?") in shown) == (False, True)


def test_nothing_died_is_not_no_data(url):
    calm, empty = text(history(url, "calm")), text(history(url, "nobody"))
    assert ("Nothing died of memory." in calm, "no memslope data" in calm) == (True, False)
    assert ("Nothing died" in empty, "no memslope data for a place" in empty) == (False, True)


def test_a_span_that_the_data_does_not_cover(url):
    assert history(url, "ml", start=at(20)).data_start is None
    late = history(url, "old")
    assert (late.retention, at(95) <= late.data_start <= at(100)) == (None, True)
    said = " ".join(memslope("history", "--prometheus", url).stdout.split())
    assert "Prometheus keeps 3 d, which is less than the 7 d asked for." in said


@pytest.mark.parametrize("width", [80, 120])
def test_the_text_fits_for_few_jobs_and_for_many(url, width):
    few = history(url)
    many = few._replace(
        jobs=[job._replace(job=job.job._replace(name=f"{'x' * 60}{n}")) for job in few.jobs for n in range(30)]
    )
    for found in few, many:
        lines = [line for line, _ in history_lines(found, "a place", width, 10)]
        assert (max(map(len, lines)) <= width, len(lines) < 250) == (True, True)
    assert "train.py (rank 0, pid 12) in container trainer was OOM-killed (spike). 6 GPU hours on 4 GPUs." in text(few)
    assert "more jobs" in text(many)
    assert "more jobs" not in text(many, top=None)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["history", "-n", 'a"b'], "is not the name of a namespace"),
        (["history", "--until", "8d"], "--since must be before --until"),
        (["history", "--since", "2001-01-01"], "at most 400 d"),
        (["analyze", "--job", "spiky"], "is not NAMESPACE/NAME"),
        (["analyze", "--job", "ml/nobody"], "no memory metrics of job ml/nobody"),
    ],
)
def test_refusals(url, command, words):
    done = memslope(*command, "--prometheus", url)
    [line] = done.stderr.splitlines()
    assert (done.returncode, words in line) == (2, True)


def test_an_unreachable_server_is_an_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = memslope("history", "--prometheus", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (done.returncode, done.stdout, "refused" in done.stderr, "Traceback" in done.stderr) == (2, "", True, False)


def analyze(url, **selected):
    return analyze_prometheus(PrometheusQuery(url, {}, BEGIN, END, **selected), AnalysisSettings(), ReadOptions())


def test_a_whole_job_in_the_reports(url, tmp_path):
    arguments = "analyze", "--prometheus", url, "--job", "ml/spiky"
    report = json.loads(memslope(*arguments, "--json").stdout)
    peaks = {series["name"]: series["peak_bytes"] for series in select(report["series"], resource="host")}
    assert peaks == {"ml/spiky-0/trainer": 61 * GIB, "ml/spiky-1/trainer": 42 * GIB}
    death = the(report["deaths"])
    assert (death["kind"], death["pattern"], death["pid"], death["seconds"]) == ("oom-kill", "spike", 12, 7200)
    assert report["suggested_limit_bytes"] == 77 * GIB
    summary = memslope(*arguments, "--report", tmp_path / "r.html").stdout
    for shown in summary, (tmp_path / "r.html").read_text():
        assert ("In pod spiky-0. It was level at 41 GiB." in shown, "more than 64.0 GiB" in shown) == (True, True)


def test_a_pod_has_only_its_own_deaths_even_without_a_sample(url):
    assert analyze(url, pod="ml/spiky-1").deaths == ()
    assert [death.pattern for death in analyze(url, pod="unseen-0").deaths] == ["too-small"]
    assert len(analyze(url, job="ml/reused").shown) == 2


def test_a_query_takes_neither_a_peak_nor_a_deaths_limit_for_memory(url):
    findings = analyze(url, promql='{__name__=~"memslope_.*",pod="crowded-0"}')
    assert [(finding.peak, finding.limit) for finding in findings.shown] == [(2 * GIB, 4 * GIB)]


def test_a_job_with_too_many_samples_is_thinned(url, monkeypatch):
    monkeypatch.setattr(prometheus_runs, "MAX_JOB_VALUES", 300)
    [finding] = (findings := analyze(url, job="calm/ends")).shown
    assert "too many samples" in " ".join(findings.notes)
    assert (finding.slope, finding.diagnosis.holder) == (pytest.approx(GIB / 3600, rel=0.05), "log.rows")


def ask(url, endpoint, expression, **parameters):
    variables = {"namespace": "ml", "__range": f"{END - BEGIN}s", "__range_s": str(END - BEGIN), "pod": ".*"}
    filled = dashboards.fill(expression, variables | {"workload": "loop", "dead": "spiky|loop|reused|crowded|unseen"})
    return QueryApi(url, dict, 60).ask(endpoint, {"query": filled, **parameters}, post=True)["data"]["result"]


def test_the_fleet_dashboards_deaths(url):
    targets = dashboards.panels("fleet")["Deaths by memory"]["targets"]
    rows, hours = (ask(url, "query", target["expr"], time=END) for target in targets)
    assert sorted((row["metric"]["workload"], row["metric"]["pattern"], float(row["value"][1])) for row in rows) == [
        ("crowded", "neighbour", 1000 * at(40)),
        ("loop", "too-small", 1000 * at(330)),
        ("reused", "spike", 1000 * at(40)),
        ("spiky", "spike", 1000 * at(180)),
        ("unseen", "too-small", 1000 * at(700)),
    ]
    # Grafana merges the two answers on the labels that they share.
    assert [sum(row["metric"].items() <= each["metric"].items() for each in rows) for row in hours] == [1, 1]
    # The figure is of up to 4 minutes later.
    assert {row["metric"]["workload"]: float(row["value"][1]) for row in hours} == {
        "spiky": pytest.approx(6, abs=4 * 4 / 60),
        "loop": pytest.approx(10 / 60, abs=4 / 60),
    }


def test_the_job_dashboard_marks_each_death_at_its_time(url):
    expression = dashboards.load("job")["annotations"]["list"][1]["expr"]
    [marks] = ask(url, "query_range", expression, start=at(280), end=at(360), step=60)
    assert {float(value) for _, value in marks["values"]} == {1000 * at(minute) for minute in (300, 310, 320, 330)}


def test_a_real_kill_that_a_real_prometheus_scraped(launch, in_cgroup):
    program = [sys.executable, ROOT / "tests/programs/dying_job.py", "worker"]
    job = launch.run(*program, prefix=in_cgroup, stdin=subprocess.PIPE, text=True)
    target = {"targets": [job.url.removeprefix("http://")], "labels": {"namespace": "ml", "pod": "real-0"}}
    scrape = {"job_name": "memslope-sidecar", "scrape_interval": "200ms", "static_configs": [target]}
    url, _ = start_prometheus(launch, scrape_configs=[scrape])
    job.wait_for_output("(?m)^level$")
    job.wait_for_metrics(lambda metrics: len(metrics.all("process_memory_bytes", resource="host")) > 1)
    print(file=job.stdin, flush=True)

    def stored():
        past_job = by_name(history(url, start=time.time() - 600, end=time.time())).get("real-0", {})
        exported = job.metrics().all("container_death_timestamp_seconds")
        told = [(death["time"], death["explanation"]) for death in past_job.get("deaths", ())]
        return (
            told
            and told == [(pytest.approx(one.value, abs=1), one.labels.get("explanation")) for one in exported]
            and past_job
        )

    past_job = wait_for(stored)
    assert the(past_job["deaths"], kind="oom-kill")["limit_bytes"] == LIMIT
    assert past_job["suggested_limit_bytes"] > LIMIT


def test_the_benchmarks_week_whose_series_end_with_stale_markers(launch, monkeypatch):
    made = make_jobs(20, END, 0.1)
    write_week(launch.directory / "data", made, END, 60)
    monkeypatch.setattr(reader, "MAX_SCAN_SECONDS", 0)
    assert any(job.dies for job in made)
    check(json.loads(render_history(history(start_prometheus(launch)[0], start=END - WEEK))), made)
