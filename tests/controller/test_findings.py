"""The controller's queries on a real Prometheus, and what it makes of one that misbehaves."""

import base64
import json
import re
import ssl
import time
import urllib.request

import click
import pytest

from memslope.cli.controller import controller
from memslope.cli.prometheus_options import open_prometheus
from memslope.kube.controller.findings import Findings, Report
from memslope.kube.controller.growth import Suspect
from memslope.kube.controller.objects import Kill
from memslope.kube.controller.prometheus import BlindError, Prometheus
from memslope.web.query_api import QueryApi
from tests.support.cases import HOST
from tests.support.fleet import AGE, Fleet, findings, serve
from tests.support.live import MIB, Launcher, wait_for
from tests.support.pods import write_certificate

LEAKY, CALM = ("ml", "leaky.0"), ("ml", "calm")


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
    running.put(*CALM, "uid-2", findings())
    scraped(running)
    return running


def scraped(fleet):
    """Waits for a scrape that began after this call."""
    now = time.time()
    wait_for(lambda: client(fleet.url).query(f"timestamp(up) > {now}"))


def client(url, *matchers):
    return Prometheus(QueryApi(url, dict, 10), matchers, waits=(0, 0))


def read(url, *matchers, max_age=60):
    reader = Findings(client(url, *matchers), max_age)
    overview = reader.overview()
    return overview, reader.reports([LEAKY, CALM], overview.time)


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


def test_a_leak_and_a_calm_pod(fleet):
    overview, reports = read(fleet.url)
    assert (overview.jobs, overview.leaking, overview.were_near) == (2, {LEAKY}, {LEAKY})
    [(uid, [leak], calm, *_)], [healthy] = reports[LEAKY], reports[CALM]
    assert (uid, HOST in calm, healthy.leaks, HOST in healthy.calm) == ("uid-1", False, [], True)
    assert (leak.growth.memory, leak.suspects) == (("host", "trainer", None), (Suspect("train.py", 41, 3),))
    assert (leak.growth.rate, leak.seconds_left) == pytest.approx((MIB, 300), rel=0.02)
    assert leak.sampled - leak.growth.since >= AGE - 2
    assert (leak.source_up, 0 <= leak.age < 60) == (True, True)


def test_the_number_of_queries_is_fixed(fleet, front):
    read(front.url)
    few = len(front.seen)
    reader = Findings(client(front.url), 60)
    reader.reports([("ml", f"pod-{number}") for number in range(5000)], reader.overview().time)
    assert len(front.seen) == 2 * few


def test_another_clusters_series_are_left_out(fleet):
    assert read(fleet.url, 'cluster="east"')[0][1:] == (0, set(), set())


def test_what_an_agent_cannot_see_is_not_calm(fleet):
    reports = edited(fleet, r'(memslope_source_up\{.*"procfs".*\}) 1.0', r"\1 0")
    assert (HOST in reports[CALM][0].calm, reports[LEAKY][0].leaks[0].source_up) == (False, False)
    assert HOST not in edited(fleet, r"memslope_container_leaking\{.*\n")[CALM][0].calm


def test_two_pods_under_one_name_are_neither(fleet):
    assert LEAKY not in edited(fleet, r"(memslope_pod_info.*)uid-1(.*\n)", r"\g<0>\1uid-0\2")


def test_an_agent_from_before_the_controller(fleet):
    assert edited(fleet, r"memslope_pod_info\{.*\n")[LEAKY][0].leaks[0].pod_uid is None


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-5", "1e300"])
def test_a_job_can_export_anything(fleet, value):
    assert edited(fleet, r"(container_slope_bytes_per_second\{.*\}) .*", rf"\1 {value}")[LEAKY][0].leaks == []
    [leak] = edited(fleet, r"(container_(time_to_limit_seconds|limit_bytes)\{.*\}) .*", rf"\1 {value}")[LEAKY][0].leaks
    assert (leak.seconds_left, leak.growth.limit) == (None, None)


def test_a_jobs_text_stays_short_and_printable(fleet):
    [leak] = edited(fleet, "train.py", "\x1b[2J" + "x" * 500)[LEAKY][0].leaks
    assert leak.growth.suspect.process == "?[2J" + "x" * 60


def test_growth_before_a_kill(fleet):
    reader, now = Findings(client(fleet.url), 60), time.time()

    def explained(key=LEAKY, container="trainer", started=now - 600, ended=now):
        return reader.last_growth({key: Kill(container, started, ended)}, time.time()).get(key)

    assert explained().rate == pytest.approx(MIB, rel=0.02)
    assert [
        explained(CALM),
        explained(container="logger"),
        explained(started=now - 10),
        explained(ended=now + 600),
    ] == [None] * 4


def test_figures_that_no_scrape_renews(fleet, monkeypatch):
    """Asked about the future, Prometheus answers as one that has stopped taking samples."""
    monkeypatch.setattr(Prometheus, "now", lambda *_: time.time() + 100)
    assert Findings(client(fleet.url), 60).reports([LEAKY], time.time() + 100)[LEAKY] == [
        Report("uid-1", [], present={HOST})
    ]
    with pytest.raises(BlindError, match="the newest scrape of any agent is"):
        read(fleet.url)


def frozen(answer):
    return answer | {"data": {"result": [{"metric": {}, "value": [0, str(time.time() - 900)]}]}}


@pytest.mark.parametrize(
    ("answers", "edit", "cause"),
    [
        ([], lambda answer: answer | {"warnings": ["store 3 is down"]}, "answers in part: store 3 is down"),
        ([], lambda answer: answer | {"isPartial": True}, "answers in part"),
        ([], frozen, "is off by 15 min"),
        ([], lambda answer: answer | {"data": None}, "not that of the query API"),
        ([(422, {"status": "error", "error": "too many samples"})], None, "refused a query: too many samples"),
        ([(401, b"no org id")], None, "Check the credentials"),
        ([(503, b"")] * 3, None, "HTTP 503"),
        ([(None, b"")] * 3, None, "no answer"),
    ],
)
def test_answers_that_are_not_believed(front, answers, edit, cause):
    front.answers, front.edit = list(answers), edit
    with pytest.raises(BlindError, match=cause):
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
    with pytest.raises(BlindError, match="cannot read"):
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
    with pytest.raises(BlindError, match="certificate"):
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
