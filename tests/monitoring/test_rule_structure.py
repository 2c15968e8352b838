"""What keeps the rules easy to edit and fast on any engine, and what they keep of release 0.1.0."""

import json
import re
from pathlib import Path

import pytest

from tests.monitoring.test_rules import KILLS, NODE, rules, target
from tests.support.chart import load_all
from tests.support.live import ROOT
from tests.support.promtool import GIB, HOUR, agent, check, expect, growth, issue, judged, series, suspect

EVERYTHING = (*NODE, "--set=ownerLabels={team}")
RECORDED = re.compile(r"\w+:memslope_\w+:\w+")
# Of those that Prometheus and vmalert both have, the ones that the texts need.
FUNCTIONS = "query humanize humanize1024 humanizeDuration humanizeTimestamp reReplaceAll urlquery printf print slice"
SYNTAX = "if else end range with not and or eq ne lt gt"


def each(kind, spec):
    return {rule[kind]: rule for group in spec["groups"] for rule in group["rules"] if kind in rule}


def released():
    return load_all(Path(__file__).with_name("rules-0.1.0.yml").read_text())[0]


@pytest.mark.parametrize("options", [NODE, EVERYTHING], ids=["plain", "owners"])
def test_no_alert_depends_on_a_chain(options):
    recorded = each("record", rules(*options))
    read = set(RECORDED.findall(json.dumps(each("alert", rules(*options)))))
    assert "container:memslope_growing:seconds_to_limit" in read
    assert {name for name in read if re.search(rf"{RECORDED.pattern}|ALERTS", recorded[name]["expr"])} == set()


def test_a_text_has_one_query_and_one_for_a_death_and_only_common_functions():
    for name, alert in each("alert", rules(*EVERYTHING)).items():
        for text in alert["annotations"].values():
            actions = " ".join(re.findall(r"{{(.*?)}}", text))
            words = re.findall(r"(?<![\w$.])[a-zA-Z]\w*", re.sub(r'"(\\.|[^"])*"|`[^`]*`', "", actions))
            assert words.count("query") <= 1 + ("memslope_died" in text), name
            assert set(words) <= {*FUNCTIONS.split(), *SYNTAX.split()}, name


def test_alerts_read_no_per_process_series_and_have_a_runbook_entry():
    alerts = each("alert", rules(*NODE))
    assert not re.search("memslope_(process|group)_", json.dumps(alerts))
    for page, pattern in ("runbook.md", r"^## (Memslope\w+)"), ("alerts.md", r"^\| \[(Memslope\w+)"):
        listed = re.findall(pattern, (ROOT / "docs" / page).read_text(), re.MULTILINE)
        assert sorted(listed) == sorted(alerts)


def test_released_alerts_keep_what_prometheus_matches_them_by_at_a_reload():
    def identities(spec):
        return {
            (g["name"], n, json.dumps(r["labels"]))
            for g in spec["groups"]
            for n, r in each("alert", {"groups": [g]}).items()
        }

    assert identities(released()) <= identities(rules(*EVERYTHING))


def test_released_series_keep_their_labels_and_values(tmp_path):
    """Both releases' rules run on the same series, which have the labels of today."""

    def job(name):
        return {"workload": name, "pod": name, "node": "gpu-1", "team": "nlp", "action": "restart"}

    rank = {"pid": 7, "process": "train.py", "role": "rank", "rank": 3}
    inputs = growth() + growth("process", slope=GIB / HOUR, **rank) + growth(pod="ft-1", left=9 * HOUR) + KILLS["ended"]
    inputs += (
        judged(2, 1, left=300, **job("new")) + suspect(**job("new"), **rank) + growth("process", **job("new"), **rank)
    )
    inputs += growth(left=None, **job("unlimited")) + growth(leaking=0, left=60, resource="gpu", gpu=0, **job("fast"))
    inputs += growth(leaking=0, left=60, onset=1000, **job("loading"))
    inputs += series(
        "memslope_container_start_time_seconds",
        1000,
        container="trainer",
        namespace="ml",
        workload_kind="Job",
        **job("loading"),
    )
    inputs += agent("quiet", "quiet", action="ignore") + growth(pod="quiet", workload="quiet")
    inputs += target("down", node="gpu-1") + issue("hang", "failing", **job("new"))
    inputs += series(
        "memslope_injector_missed_pods", 2, pod_namespace="ml", workload="early", reason="quota", team="nlp"
    )
    old = list(each("record", released()).values())
    renamed = json.loads(RECORDED.sub(r"old_\g<0>", json.dumps({"name": "released", "rules": old})))
    checks = []
    for name in each("record", released()):
        same = f"abs({name} - old_{name}) < 0.001"
        checks += [expect(f"({name} or old_{name}) unless {same}", 22), expect(f"group({same})", 22, ({}, 1))]
    check(tmp_path, {"groups": [*rules(*EVERYTHING)["groups"], renamed]}, inputs, checks)


def test_without_compatibility_no_rule_reads_a_process_and_the_text_is_the_same(tmp_path):
    lean = rules("--set=prometheusRule.compatibility=false")
    assert not re.search("memslope_(process|group)_|memslope_worst", json.dumps(lean))
    assert each("alert", lean) == each("alert", rules())
    named = "sum by (process) (container:memslope_suspect:growth_per_second)"
    inputs = judged(2, 1) + suspect(10, pid=7, process="train.py")
    check(tmp_path, lean, inputs, [expect(named, 10, ({"process": "train.py"}, 10))])
