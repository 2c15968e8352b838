"""The rules on running engines: Prometheus 3, and vmalert with VictoriaMetrics."""

import json
import signal
import time
import urllib.request
from urllib.parse import urlencode

import pytest

from tests.monitoring.test_rule_structure import released
from tests.monitoring.test_rules import NODE, rules
from tests.support import needs
from tests.support.live import GIB, ROOT, wait_for
from tests.support.prometheus import backfill

QUICK = *NODE, "--set=ownerLabels={team},prometheusRule.for=1s,prometheusRule.interval=1s"
GROWTH_ALERTS = {"MemslopeLeak", "MemslopeLeakNearLimit", "MemslopeLimitImminent"}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def engine(name):
    return needs.program(str(ROOT / ".venv/engines/bin" / name))


def ask(url, body=None):
    with _direct.open(url, body, timeout=30) as response:
        return json.loads(response.read() or "{}").get("data")


@pytest.fixture
def scrapes():
    """Two minutes of a leak that has 500 s left, and of a job that was OOM-killed: (series, value, Unix time)."""
    now, series = int(time.time()), {}

    def add(name, value, pod, **labels):
        target = {"job": "memslope-sidecar", "namespace": "ml", "pod": f"{pod}-0", "node": "gpu-7", "team": "vision"}
        labels = target | labels | ({} if name == "up" else {"workload": pod, "workload_kind": "Job"})
        series[name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"] = value

    memory, rank = {"container": "trainer", "resource": "host"}, {"pid": 7, "process": "train.py", "rank": 3}
    figures = {"leaking": 1, "risk": 2, "forecast_trusted": 1, "time_to_limit_seconds": 500}
    figures |= {"slope_bytes_per_second": GIB / 3000, "growth_onset_timestamp_seconds": now - 3600}
    for pod in "ft", "dead":
        add("up", 1, pod)
        add("memslope_source_up", 1, pod, source="procfs")
    for name, value in figures.items():
        add(f"memslope_container_{name}", value, "ft", **memory)
    add("memslope_container_suspect_slope_bytes_per_second", GIB / 3000, "ft", **memory, **rank)
    diagnosis = {"cause": "retained-objects", "evidence": "dicts in `rows`", "next_step": "Clear it."}
    add("memslope_container_diagnosis_info", 1, "ft", **memory, **diagnosis, code_location="a.py:7")
    death = {"kind": "oom-kill", "pattern": "spike", "certain": "true", "explanation": "It was level."}
    add("memslope_container_death_timestamp_seconds", now - 100, "dead", container="trainer", **rank, **death)
    return [(name, value, at) for name, value in series.items() for at in range(now - 120, now - 1, 15)]


class Prometheus:
    def __init__(self, launch, scrapes, spec):
        self._rules = launch.directory / "rules.json"
        self._rules.write_text(json.dumps(spec))
        backfill(launch.directory, (" ".join(map(str, sample)) for sample in scrapes))
        (launch.directory / "config.yml").write_text(json.dumps({"rule_files": ["rules.json"]}))
        flags = "--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"
        self._server = launch(engine("prometheus"), *flags)
        self._server.wait_for_output("ready to receive")
        self.url = "http://" + self._server.wait_for_output(r'Listening on" .*address=(127.0.0.1:\d+)')[1]

    def reload(self, spec):
        self._rules.write_text(json.dumps(spec))
        self._server.send_signal(signal.SIGHUP)


def evaluated_rules(url):
    """All rules, once each has been evaluated. None of them may have failed."""

    def find():
        found = [rule for group in ask(f"{url}/api/v1/rules")["groups"] for rule in group["rules"]]
        return all(rule["lastEvaluation"] > "2000" for rule in found) and found

    found = wait_for(find)
    assert {rule["name"]: rule["lastError"] for rule in found if rule.get("lastError")} == {}
    return found


def alerts_of_jobs(url):
    alerts = (alert for rule in evaluated_rules(url) for alert in rule.get("alerts") or ())
    return {alert["labels"]["alertname"]: alert for alert in alerts if "workload" in alert["labels"]}


def one_vmalert_evaluation(launch, scrapes=()):
    """vmalert sees what it records only at its next evaluation, so each gets processes of its own and no clock."""

    def start(*command):
        process = launch(*command, "-httpListenAddr=127.0.0.1:0")
        return process, "http://" + process.wait_for_output(r"started server at http://(127.0.0.1:\d+)")[1]

    store, url = start(engine("victoria-metrics"), "-storageDataPath=victoria", "-search.latencyOffset=0s")
    lines = "".join(f"{name} {value} {at}000\n" for name, value, at in scrapes)
    ask(f"{url}/api/v1/import/prometheus", lines.encode())

    def is_stored():
        ask(f"{url}/internal/force_flush")
        return ask(f"{url}/api/v1/series/count")[0] >= len({name for name, _, _ in scrapes})

    wait_for(is_stored)
    flags = "-rule=vmalert.json", "-rule.evalDelay=0s", "-group.maxStartDelay=1ms", "-notifier.blackhole"
    vmalert, own_url = start(engine("vmalert"), f"-datasource.url={url}", f"-remoteWrite.url={url}", *flags)
    alerts = alerts_of_jobs(own_url)
    for process in vmalert, store:
        process.terminate()
        assert process.wait(60) == 0
    return alerts


def test_vmalert_is_at_most_one_evaluation_behind_prometheus_and_says_the_same(launch, scrapes):
    spec = rules(*QUICK)
    once = [group | {"interval": "1h", "eval_alignment": False} for group in spec["groups"]]
    (launch.directory / "vmalert.json").write_text(json.dumps({"groups": once}))
    prometheus = Prometheus(launch, scrapes, spec)
    expected = alerts_of_jobs(prometheus.url)
    assert expected.keys() == {*GROWTH_ALERTS, "MemslopeDiedOfMemory"}
    assert "rank 3: host memory +1.2GiB/h" in expected["MemslopeLeak"]["annotations"]["summary"]

    assert one_vmalert_evaluation(launch, scrapes).keys() == {"MemslopeLeak", "MemslopeLeakNearLimit"}
    second = one_vmalert_evaluation(launch)
    assert second.keys() == expected.keys()
    for name, alert in second.items():
        del alert["labels"]["alertgroup"]
        assert (alert["labels"], alert["annotations"]) == (expected[name]["labels"], expected[name]["annotations"])
        assert alert["labels"]["team"] == "vision"
        assert "on node gpu-7" in alert["annotations"]["description"]


def test_alerts_of_the_released_rules_fire_on_through_an_upgrade_that_adds_owners(launch, scrapes):
    def firing():
        alerts = alerts_of_jobs(prometheus.url).items()
        return {name: (alert["labels"], alert["activeAt"]) for name, alert in alerts if alert["state"] == "firing"}

    groups = json.loads(json.dumps(released()["groups"]).replace('"for": "1m"', '"for": "1s"'))
    prometheus = Prometheus(launch, scrapes, {"groups": [group | {"interval": "1s"} for group in groups]})
    before = wait_for(lambda: (found := firing()).keys() == GROWTH_ALERTS and found)
    # A Prometheus that has just started writes ALERTS only from its third evaluation on.
    query = urlencode({"query": "ALERTS{workload='ft'}"})
    wait_for(lambda: len(ask(f"{prometheus.url}/api/v1/query?{query}")["result"]) == len(before))
    prometheus.reload(rules(*QUICK))
    wait_for(lambda: alerts_of_jobs(prometheus.url).get("MemslopeDiedOfMemory", {}).get("state") == "firing")
    after = firing()
    assert {name: after.get(name) for name in before} == before
