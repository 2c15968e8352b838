"""The controller's queries on a real Prometheus, and what it makes of one that misbehaves."""

import base64
import json
import re
import ssl
import time
import urllib.request

import click
import pytest

from memslope.cli.controller import controller, open_prometheus
from memslope.kube.controller.annotations import NamedSuspect
from memslope.kube.controller.fleet import AgentReport, FleetReader
from memslope.kube.controller.objects import OomKill, PodKey
from memslope.web.query_api import PrometheusUnavailableError, QueryApi, StrictPrometheus
from tests.support import agent
from tests.support.cases import HOST
from tests.support.deaths_in_pods import spike
from tests.support.fleet import AGE, Fleet, findings, serve
from tests.support.live import MIB, Launcher, wait_for
from tests.support.pods import write_certificate

LEAKY, HEALTHY = PodKey("ml", "leaky.0"), PodKey("ml", "healthy")
SUSPECT = "memslope_container_suspect_slope_bytes_per_second"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    home = tmp_path_factory.mktemp("fleet")
    launch = Launcher(home)
    fleet = Fleet(launch, home)
    yield fleet
    launch.end_all()
    fleet.close()


@pytest.fixture
def fleet(running):
    running.edit = lambda page: page
    running.put(*LEAKY, "uid-1", findings(1, left=300))
    running.put(*HEALTHY, "uid-2", findings())
    scraped(running)
    return running


def scraped(fleet):
    """Waits for a scrape that began after this call."""
    now = time.time()
    wait_for(lambda: client(fleet.url).query(f"timestamp(up) > {now}"))


def client(url, *matchers):
    return StrictPrometheus(QueryApi(url, dict, 10), matchers, retry_delays=(0, 0))


def read(url, *matchers, max_age=60):
    reader = FleetReader(client(url, *matchers), max_age)
    overview = reader.overview()
    return overview, reader.reports([LEAKY, HEALTHY], overview.time)


def edited(fleet, pattern, replacement=""):
    fleet.edit = lambda page: re.sub(pattern, replacement, page.decode()).encode()
    scraped(fleet)
    return read(fleet.url)[1]


@pytest.fixture
def front(fleet):
    """Stands before Prometheus. Its `answers` go first, and its `edit` changes the rest."""

    def handle(request):
        server.seen.append(request)
        if server.answers:
            return server.answers.pop(0)
        with urllib.request.urlopen(fleet.url + request.path, request.body) as response:
            return 200, server.edit(json.load(response))

    server = serve(handle)
    server.seen, server.answers, server.edit = [], [], lambda answer: answer
    yield server
    server.shutdown()


def test_a_leak_and_a_healthy_pod(fleet):
    overview, reports = read(fleet.url)
    assert (overview.jobs, overview.leaking, overview.were_near) == (2, {LEAKY}, {LEAKY})
    [(uid, [leak], not_leaking, *_)], [healthy] = reports[LEAKY], reports[HEALTHY]
    assert (uid, HOST in not_leaking, healthy.leaks, HOST in healthy.not_leaking) == ("uid-1", False, [], True)
    assert (leak.record.memory, leak.record.suspect) == (("host", "trainer", None), NamedSuspect("train.py", 41, 3))
    assert (leak.record.rate, leak.seconds_left) == pytest.approx((MIB, 300), rel=0.02)
    assert leak.sampled - leak.record.since >= AGE - 20
    assert (leak.source_up, 0 <= leak.age < 60) == (True, True)


def test_the_number_of_queries_is_fixed(fleet, front):
    read(front.url)
    few = len(front.seen)
    reader = FleetReader(client(front.url), 60)
    reader.reports([PodKey("ml", f"pod-{number}") for number in range(5000)], reader.overview().time)
    assert len(front.seen) == 2 * few


def test_another_clusters_series_are_left_out(fleet):
    assert read(fleet.url, 'cluster="east"')[0][1:] == (0, set(), set())


def test_what_an_agent_cannot_see_does_not_count_as_healthy(fleet):
    reports = edited(fleet, r'(memslope_source_up\{.*"procfs".*\}) 1.0', r"\1 0")
    assert (HOST in reports[HEALTHY][0].not_leaking, reports[LEAKY][0].leaks[0].source_up) == (False, False)
    assert HOST not in edited(fleet, r"memslope_container_leaking\{.*\n")[HEALTHY][0].not_leaking


def test_two_pods_under_one_name_are_neither(fleet):
    assert LEAKY not in edited(fleet, r"(memslope_pod_info.*)uid-1(.*\n)", r"\g<0>\1uid-0\2")


def test_an_agent_from_before_the_controller(fleet):
    assert edited(fleet, r"memslope_pod_info\{.*\n")[LEAKY][0].leaks[0].pod_uid is None


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-5", "1e300"])
def test_a_job_can_export_anything(fleet, value):
    assert edited(fleet, r"(container_slope_bytes_per_second\{.*\}) .*", rf"\1 {value}")[LEAKY][0].leaks == []
    [leak] = edited(fleet, r"(container_(time_to_limit_seconds|limit_bytes)\{.*\}) .*", rf"\1 {value}")[LEAKY][0].leaks
    assert (leak.seconds_left, leak.record.limit) == (None, None)


def leak_with_suspect(fleet, labels):
    """The leak, from an agent whose suspect series has these extra labels. With None it is an agent without one."""

    def edit(page):
        lines = [line for line in page.decode().splitlines() if SUSPECT not in line]
        [slope] = [line for line in lines if re.match(r'memslope_container_slope_bytes\w+\{.*"leaky.0"', line)]
        if labels is not None:
            lines.insert(0, f"{SUSPECT}{{{labels}{slope.partition('{')[2]}")
        return "\n".join([*lines, ""]).encode()

    fleet.edit = edit
    scraped(fleet)
    [leak] = read(fleet.url)[1][LEAKY][0].leaks
    return leak


def leaks_with(fleet, **figures):
    """The pod's report and leaks, with these container series in place of the agent's risk. Each is (labels, value)."""
    pod = 'namespace="ml",pod="leaky.0",container="trainer"'
    added = "".join(
        f"memslope_container_{name}{{{pod},{labels}}} {value}\n" for name, (labels, value) in figures.items()
    )
    fleet.edit = lambda page: added.encode() + re.sub(rb".*memslope_container_(risk|forecast_trusted).*\n", b"", page)
    scraped(fleet)
    [report] = read(fleet.url)[1][LEAKY]
    return report, {leak.record.memory.resource: leak for leak in report.leaks}


@pytest.mark.parametrize(
    ("figures", "risk", "trusted"),
    [
        ({"risk": 2}, "critical", True),
        ({"risk": 1, "forecast_trusted": 1}, "warning", True),
        ({"risk": 1, "forecast_trusted": 0}, "warning", False),
        ({"risk": 7, "forecast_trusted": 7}, "warning", False),
        ({}, None, True),
    ],
)
def test_the_agents_risk(fleet, figures, risk, trusted):
    _, leaks = leaks_with(fleet, **{name: ('resource="host"', value) for name, value in figures.items()})
    assert (leaks["host"].record.risk, leaks["host"].is_trusted) == (risk, trusted)


def test_descriptors(fleet):
    fds, process = 'resource="fds"', 'resource="fds",process="load.py",pid="7"'
    figures = {
        "leaking": 1,
        "verdict": 3,
        "risk": 2,
        "growth_onset_timestamp_seconds": 1e9,
        "time_to_limit_seconds": 90,
    }
    series = {name: (fds, value) for name, value in figures.items()}
    _, leaks = leaks_with(fleet, **series, fds_slope_per_second=(process, 0.5), max_fds=(process, 1024))
    record = leaks["fds"].record
    assert (record.rate, record.limit, record.suspect, record.risk) == (
        0.5,
        1024,
        NamedSuspect("load.py", 7),
        "critical",
    )
    assert leaks["host"].record.suspect == NamedSuspect("train.py", 41, 3)
    report, leaks = leaks_with(fleet)
    assert (list(leaks), "fds" in report.visible, len(report.in_use)) == (["host"], True, 1)


def test_the_agent_names_the_suspect(fleet):
    """Process 41 grows fastest, and the controller does not second-guess the agent."""
    workers, rank_5 = NamedSuspect("load.py", 7, None, "workers"), NamedSuspect("train.py", 45, 5)
    assert leak_with_suspect(fleet, 'process="load.py",pid="7",group="workers",').record.suspect == workers
    leak = leak_with_suspect(fleet, 'process="train.py",pid="45",rank="5",role="rank",')
    assert (leak.record.suspect, workers in leak.other_suspects) == (rank_5, True)
    assert leak_with_suspect(fleet, "").record.suspect is None


def test_an_older_sidecar_still_gets_its_process_named(fleet):
    assert leak_with_suspect(fleet, None).record.suspect == NamedSuspect("train.py", 41, 3)


@pytest.mark.parametrize(("source", "visible"), [("nvml", True), ("other-vendor", True), ("probe", False), ("", False)])
def test_any_gpu_backend_makes_gpus_visible(fleet, source, visible):
    [report] = edited(fleet, r'(memslope_source_up\{.*)"nvml"(.*\}) .*', rf'\1"{source}"\2 1')[LEAKY]
    assert ("gpu" in report.visible) is visible


def test_a_jobs_text_stays_short_and_printable(fleet):
    [leak] = edited(fleet, "train.py", "\x1b[2J" + "x" * 500)[LEAKY][0].leaks
    assert leak.record.suspect.process == "?[2J" + "x" * 60


def test_growth_before_a_kill(fleet):
    reader, now = FleetReader(client(fleet.url), 60), time.time()

    def explained(key=LEAKY, container="trainer", started=now - AGE - 600, ended=now):
        return reader.growth_before({key: OomKill(container, started, ended)}, time.time()).get(key)

    assert explained().rate == pytest.approx(MIB, rel=0.02)
    assert [
        explained(HEALTHY),
        explained(container="logger"),
        explained(started=now - 10),
        explained(ended=now + 600),
    ] == [None] * 4


def test_a_death_that_was_scraped_only_once(fleet):
    death, key = spike(time.time()), PodKey("ml", "gone")
    labels = [(("namespace", "ml"), ("pod", name)) for name in (key.name, "no`name")]
    pods = [agent.status(findings()._replace(shown=()), None, labels=one, deaths=[death]) for one in labels]
    lines = agent.render(pods[0]._replace(labels=(), deaths=(), pods=pods)).splitlines(keepends=True)
    fleet.edit = lambda page: page + b"".join(line for line in lines if b"_death_" in line)
    scraped(fleet)
    fleet.edit = lambda page: page
    scraped(fleet)
    assert FleetReader(client(fleet.url), 60).deaths(time.time()) == {key: [death]}


def test_figures_that_no_scrape_renews(fleet, monkeypatch):
    """Asked about the future, Prometheus answers as one that has stopped taking samples."""
    monkeypatch.setattr(StrictPrometheus, "now", lambda *_: time.time() + 100)
    assert FleetReader(client(fleet.url), 60).reports([LEAKY], time.time() + 100)[LEAKY] == [
        AgentReport("uid-1", [], set(), in_use={HOST})
    ]
    with pytest.raises(PrometheusUnavailableError, match="the newest scrape of any agent is"):
        read(fleet.url)


def frozen(answer):
    return answer | {"data": {"result": [{"metric": {}, "value": [0, str(time.time() - 900)]}]}}


@pytest.mark.parametrize(
    ("answers", "edit", "cause"),
    [
        ([], lambda answer: answer | {"warnings": ["store 3 is down"]}, "partial answer: store 3 is down"),
        ([], lambda answer: answer | {"isPartial": True}, "partial answer"),
        ([], frozen, "is off by 15 min"),
        ([], lambda answer: answer | {"data": None}, "not that of the query API"),
        ([(422, {"status": "error", "error": "too many samples"})], None, "refused a query: too many samples"),
        ([(401, b"no org id")], None, "Check the credentials"),
        ([(503, b"")] * 3, None, "HTTP 503"),
        ([(None, b"")] * 3, None, "no answer"),
    ],
)
def test_answers_that_are_rejected(front, answers, edit, cause):
    front.answers, front.edit = list(answers), edit
    with pytest.raises(PrometheusUnavailableError, match=cause):
        read(front.url)


def test_a_busy_server_is_asked_again(front):
    front.answers = [(429, b""), (None, b"")]
    assert read(front.url)[0].leaking == {LEAKY}


def opened(url, *options):
    return open_prometheus(
        controller.make_context("controller", [f"--prometheus-url={url}", *map(str, options)]).params
    )


def test_a_token_that_is_rotated_and_a_tenant(front, tmp_path):
    (token := tmp_path / "token").write_text("first\n")
    prometheus = opened(front.url, "--prometheus-token-file", token, "--prometheus-tenant=team-a")
    prometheus.now(60)
    token.write_text("second\r\n", encoding="utf-16")
    prometheus.now(60)
    sent = [(request.headers["Authorization"], request.headers["X-Scope-OrgID"]) for request in front.seen]
    assert sent == [("Bearer first", "team-a"), ("Bearer second", "team-a")]
    token.unlink()
    with pytest.raises(PrometheusUnavailableError, match="cannot read"):
        prometheus.now(60)


def test_a_password_and_a_private_authority(front, tmp_path):
    write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    front.socket = context.wrap_socket(front.socket, server_side=True)
    (tmp_path / "password").write_text("s3 cret\n")
    url, login = (
        f"https://localhost:{front.server_port}",
        ("--prometheus-username=me", "--prometheus-password-file", tmp_path / "password"),
    )
    opened(url, *login, "--prometheus-ca-file", tmp_path / "tls.crt").now(60)
    assert front.seen[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3 cret").decode()
    with pytest.raises(PrometheusUnavailableError, match="certificate"):
        client(url).now(60)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--prometheus-username=me"], "go together"),
        (["--prometheus-token-file=/dev/null"], "it is empty"),
        (["--prometheus-token-file=/dev/zero"], "larger than 64 KiB"),
        (["--prometheus-ca-file=/nowhere"], "cannot read /nowhere"),
        (["--prometheus-ca-file", __file__], "holds no certificate"),
        (["--prometheus-label=cluster"], "LABEL=VALUE"),
        (["--prometheus-url=ftp://x"], "not an http or https URL"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(click.UsageError, match=cause):
        opened("http://127.0.0.1:1", *options)
