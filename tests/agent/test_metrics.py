import re
import subprocess
import urllib.error
import urllib.request

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from prometheus_client.openmetrics import parser as openmetrics

from memslope.agent.metrics import HELP, AgentCollector
from memslope.agent.routes import AgentRoutes
from memslope.analysis.analyzer import Analyzer
from memslope.kube.controller.metrics import HELP as CONTROLLER_HELP
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.model.deaths import DeathSummary
from memslope.model.events import DeathKind
from memslope.model.findings import Findings
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import Resource
from memslope.web.metrics import metrics_response
from memslope.web.server import Address, Request, Server
from tests.support import agent, needs
from tests.support.findings import GIB, MIB, device, figures, group, play, process, total, with_descriptors, worker
from tests.support.live import ROOT, Metrics

NOW = 1_700_000_000.0


def scrape(seconds, readings, stalled=False, cap=32, issues=(), **settings):
    findings = play(Analyzer(30, cap), seconds, readings, issues_at=lambda t: issues, **settings)[-1]
    return Metrics(
        agent.render(agent.status(findings, NOW, stalled=stalled, pod_uid="3f2a", durations={"host": 0.25})).decode()
    )


def everything(t):
    size, kinds = GIB + t * MIB, {"anonymous": GIB, "file": 0}
    return [
        total(size)._replace(details=figures(**kinds, processes=2, oom_kills=1, started=5)),
        process(1, size, name='a "b" \\ {c}', rank=0)._replace(details=figures(**kinds, descriptors=9)),
        group(size)._replace(details=figures(processes=1)),
        device(size, own=True),
        process(1, size, gpu="0", rank=0)._replace(
            details=figures(pytorch_allocated=GIB, pytorch_reserved=size, pytorch_retries=0, pytorch_ooms=1)
        ),
    ]


def opens_files(t):
    return [total(GIB + t * MIB), with_descriptors(process(1, GIB), 10 + 10 * t), with_descriptors(process(2, GIB), t)]


def test_every_metric_can_appear_and_passes_promtool():
    metrics = scrape(60, everything, issues=(SourceIssue("cgroup", "shared", Severity.NOTE, ""),))
    shared = scrape(60, lambda t: [r._replace(details=figures(resident_shared=r.bytes)) for r in everything(t)[:3]])
    training = scrape(90, opens_files, progress_at=lambda t: (t, 1000))
    death = DeathSummary(NOW, DeathKind.OOM_KILL, process='a "b"', explanation="It was level.", limit_bytes=GIB)
    died = Metrics(agent.render(agent.status(Findings(), NOW, deaths=[death, death._replace(time=NOW - 9)])).decode())
    assert died.value("container_death_timestamp_seconds", kind="oom-kill", process='a "b"') == NOW
    assert {
        sample.name
        for sample in (*metrics.samples, *shared.samples, *training.samples, *died.samples)
        if sample.name.startswith("memslope_")
    } == {f"memslope_{name}" for name in (*HELP, "build_info", "internal_errors_total")}
    for page in metrics, training, died:
        command = [needs.program("promtool"), "check", "metrics"]
        done = subprocess.run(command, input=page.text.encode(), capture_output=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_the_worst_descriptors_stand_for_their_container_and_are_never_called_bytes():
    metrics = scrape(90, opens_files)
    assert [metrics.value(f"container_{name}", resource="fds") for name in ("leaking", "risk")] == [1, 2]
    assert metrics.value("container_time_to_limit_seconds", resource="fds") == pytest.approx(12.4)
    figures = ("open_fds", "max_fds", "fds_slope_per_second")
    assert [metrics.value(f"container_{name}", pid=1) for name in figures] == pytest.approx([900, 1024, 10])
    assert metrics.all("container_open_fds", pid=2) == []
    assert [s.name for s in metrics.samples if s.labels.get("resource") == "fds" and "bytes" in s.name] == []
    assert metrics.value("container_risk", resource="host") == 1


def test_a_neighbours_part_of_dev_shm_is_not_exported():
    def readings(t):
        own = total(MIB)._replace(key="shm", subject=total(0).subject._replace(resource=Resource.SHM))
        return [own, own._replace(key="shm/others", bytes=t * MIB, own=False)]

    assert scrape(90, readings).value("container_leaking", resource="shm") == 0


def test_progress_gives_the_jobs_end_and_the_growth_per_step():
    metrics = scrape(90, opens_files, progress_at=lambda t: (2 * t, 1000))
    assert [metrics.value("progress_step"), metrics.value("progress_total_steps")] == [178, 1000]
    assert metrics.value("job_end_timestamp_seconds") == NOW + 411
    assert metrics.value("container_bytes_per_step") == pytest.approx(MIB / 2)


def test_every_metric_is_in_the_docs():
    documented = set(re.findall(r"`memslope_([\w*]+)", (ROOT / "docs/metrics.md").read_text()))
    served = ControllerMetrics(lambda: True, lambda: True).route(Request("GET", "/metrics")).body.decode()
    of_controller = {f"controller_{name}" for name in CONTROLLER_HELP}.union(re.findall(r"HELP memslope_(\w+)", served))
    assert of_controller - documented == set()
    assert [name for name in HELP if not {name, f"*_{name.partition('_')[2]}"} & documented] == []


def test_a_leak_in_figures():
    metrics = scrape(61, lambda t: everything(t)[:-1])
    [sample] = metrics.all("process_memory_bytes")
    assert sample.labels == {"resource": "host", "pid": "1", "process": 'a "b" \\ {c}', "role": "main", "rank": "0"}
    assert sample.value == GIB + 60 * MIB
    assert metrics.value("process_slope_bytes_per_second") == pytest.approx(MIB)
    assert metrics.value("process_leaking") == 1
    assert metrics.value("process_growth_onset_timestamp_seconds") == pytest.approx(NOW - 60, abs=2)
    assert metrics.value("container_time_to_limit_seconds", resource="host") == pytest.approx(15 * 1024 - 60, abs=2)


def test_what_is_unknown_is_absent():
    early, flat = scrape(2, everything), scrape(60, lambda t: everything(0)[:-1])
    assert (early.all("process_slope_bytes_per_second"), early.all("process_leaking")) == ([], [])
    assert (flat.value("process_leaking"), flat.all("container_time_to_limit_seconds")) == (0, [])


@pytest.mark.parametrize(("own", "leaking"), [(True, 1), (False, None)])
def test_only_the_jobs_own_device_stands_in_for_the_container(own, leaking):
    metrics = scrape(60, lambda t: [device(t * MIB, own)])
    assert metrics.value("container_leaking", resource="gpu", gpu="0") == leaking
    assert (metrics.value("device_leaking"), metrics.value("device_attribution_exact")) == (1, 0)


def test_folded_processes_count_once():
    metrics = scrape(3, lambda t: [process(1, GIB), process(2, MIB), process(3, MIB), group(5), worker(4, 5)], cap=1)
    assert [sample.labels["pid"] for sample in metrics.all("process_memory_bytes")] == ["1"]
    assert (metrics.value("group_memory_bytes", group="rest"), metrics.value("folded_processes")) == (2 * MIB, 3)


def test_a_stalled_sampler_serves_no_figures():
    metrics = scrape(60, everything, stalled=True)
    assert {sample.value for sample in metrics.all("source_up")} == {0}
    assert metrics.all("container_leaking") == []


@pytest.fixture
def server():
    running = Server(Address("127.0.0.1", 0))
    running.start(AgentRoutes(lambda: agent.status(Findings(), NOW, stalled=False)))
    return running


def status(server, path):
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{server.url}{path}", timeout=20) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_routes(server):
    paths = "/metrics?x=1", "/healthz", "/report", "/other"
    assert [status(server, path) for path in paths] == [200, 200, 200, 404]
    server.routes = AgentRoutes(lambda: agent.status(Findings(), NOW, stalled=True))
    assert [status(server, path) for path in paths] == [200, 503, 503, 404]


def test_openmetrics_has_the_same_series():
    findings = play(Analyzer(30), 60, lambda t: [*everything(t), process(2, GIB, name='a "b" \\n \n {c}, é')])[-1]
    monitor_status = agent.status(findings, NOW)
    text = agent.render(monitor_status, accept="application/openmetrics-text;version=1.0.0,text/plain;q=0.5").decode()
    strict = [sample for family in openmetrics.text_string_to_metric_families(text) for sample in family.samples]
    plain = Metrics(agent.render(monitor_status).decode())

    def own(samples):
        return [(s.name, s.labels, s.value) for s in samples if s.name.startswith("memslope_")]

    assert own(strict) == own(plain.samples)
    assert plain.value("process_memory_bytes", process='a "b" \\n \n {c}, é') == GIB


def test_reusing_unchanged_families_gives_the_page_that_the_library_would_write():
    registry, latest = CollectorRegistry(), {}
    registry.register(AgentCollector(lambda: latest["status"]))
    history = play(Analyzer(10), 60, lambda t: [process(1 + t // 20, t * GIB, name=f"name {t // 7}"), total(GIB)])
    for second, findings in enumerate(history):
        latest["status"], accept = agent.status(findings, NOW), "application/openmetrics-text" if second % 5 > 2 else ""
        encode, content_type = choose_encoder(accept)
        assert metrics_response(registry, Request("GET", "/metrics", accept=accept)) == (
            200,
            encode(registry),
            content_type,
        )


def test_a_growing_container_names_one_suspect():
    def readings(t):
        return [total(GIB + 3 * t * MIB), process(1, GIB + t * MIB, rank=0), process(2, GIB + 2 * t * MIB, rank=1)]

    [suspect] = scrape(60, readings).all("container_suspect_slope_bytes_per_second")
    assert suspect.labels == {"resource": "host", "pid": "2", "process": "train.py", "role": "main", "rank": "1"}
    assert suspect.value == pytest.approx(2 * MIB)


def test_growth_that_no_process_explains_is_the_containers():
    [suspect] = scrape(60, lambda t: [total(GIB + t * MIB), process(1, GIB)]).all(
        "container_suspect_slope_bytes_per_second"
    )
    assert (suspect.labels, suspect.value) == ({"resource": "host"}, pytest.approx(MIB))
    assert scrape(60, lambda t: [total(GIB), process(1, GIB)]).all("container_suspect_slope_bytes_per_second") == []
