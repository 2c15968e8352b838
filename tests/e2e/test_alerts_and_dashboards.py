"""Real leaks, followed through Prometheus to Alertmanager's receiver and to every query of the dashboards."""

import json
import re
from pathlib import Path

import pytest

from grafana.panels import NEVER
from tests.e2e.harness import ALERTMANAGER_IMAGE, HOME, PYTHON_IMAGE, dying_jobs, eventually, job, plugin, trainer
from tests.e2e.monitoring import CONFIG, Prometheus, example_scrape_configs
from tests.e2e.node import WATCHED, Node
from tests.support import dashboards
from tests.support.chart import named, render
from tests.support.gpus import GIB, MIB, TOTAL, device, process
from tests.support.live import ROOT

RECEIVER = """
import http.server as h, json
class Hook(h.BaseHTTPRequestHandler):
    def do_POST(self):
        print(json.dumps([self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))]), flush=True)
        self.send_response(200); self.end_headers(); self.wfile.write(b"ok")
    def log_message(self, *_): pass
h.HTTPServer(("127.0.0.1", 8080), Hook).serve_forever()
"""
SURVIVOR = "import subprocess, time; subprocess.run(['python', '/job/trainer.py', '6', '60']); time.sleep(8); exit(1)"
# It would meet its limit after 155 s. Its forecast is trusted from about 110 s, and it stops leaking at 145 s.
DOOMED = ["python", "/job/trainer.py", "2", "900", "290"]
FIX_LEAK = """
import os, signal
for pid in filter(str.isdigit, os.listdir("/proc")):
    if open(f"/proc/{pid}/cmdline").read().endswith("881\\0"):
        os.kill(int(pid), signal.SIGUSR1)
"""
QUICK = {"for": "4s", "blindFor": "10s", "keepFiringFor": "6s", "interval": "2s", "imminentLimit": "60s"}
RISK_TABLE, FOUND = "Jobs at risk, the most urgent first", "What memslope found"
MEMORY_GRAPH, RATE_GRAPH = "$resource memory and its limit", "$resource growth rate"
RANK_GRAPH = "$process_resource memory by rank or process"
INDEX = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}


@pytest.fixture(scope="module")
def node(cluster, nvml_library):
    return Node(cluster, nvml_library)


@pytest.fixture(scope="module")
def alerting(cluster, node, discovery_rights):
    """The chart's rules and the example's Alertmanager, in seconds where they have minutes."""
    values = {"prometheusRule": {"enabled": True, "grafanaUrl": "https://grafana.example", **QUICK}}
    files = {path.name: path.read_text() for path in ROOT.glob("examples/alertmanager/*")}
    config = re.sub(r"https://(chat|pager)\.example/hook", r"http://127.0.0.1:8080/\1", files["alertmanager.yml"])
    files["alertmanager.yml"] = re.sub(r"(group_wait|group_interval): \w+", r"\1: 4s", config)
    files["rules.yml"] = json.dumps(named(render(values=values), "PrometheusRule", "memslope")["spec"])
    options = ["--config.file=/config/alertmanager.yml", "--storage.path=/tmp/alerts", "--cluster.listen-address="]
    beside = [
        {
            "name": "alerts",
            "image": ALERTMANAGER_IMAGE,
            "command": ["/bin/alertmanager", *options],
            "volumeMounts": [CONFIG],
        },
        {"name": "receiver", "image": PYTHON_IMAGE, "command": ["python", "-c", RECEIVER]},
    ]
    manager = {"alertmanagers": [{"static_configs": [{"targets": ["127.0.0.1:9093"]}]}]}
    settings = {"rule_files": ["/config/rules.yml"], "alerting": manager}
    yield Prometheus(cluster, "alerting").start(example_scrape_configs(), settings, files, beside)
    cluster.kubectl("delete", "-n", HOME, "pod/alerting", "--grace-period=1", "--wait=false")


@pytest.fixture(scope="module")
def ml(cluster, namespaces, node, alerting):
    ml = namespaces("alerts")
    ml.apply(job("early"))
    ml.pod("early")
    ml.cluster.kubectl("label", "namespace", ml.name, "memslope.io/inject=true")
    probe = ["run", "probe", "--image=none", "--dry-run=server", "-ojson"]
    eventually(lambda: "initContainers" in ml.kubectl(*probe).stdout)
    rank = trainer(rate=0.5, seconds=881, memory="1Gi", env=[{"name": "RANK", "valueFrom": INDEX}])
    ranks, killed = job("ranks", rank), job("killed", trainer(command=["python", "-c", SURVIVOR], memory="128Mi"))
    ranks["spec"] |= {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    killed["spec"]["backoffLimit"], killed["spec"]["template"]["spec"]["restartPolicy"] = 3, "OnFailure"
    ml.apply(
        ranks,
        killed,
        job("doomed", trainer(command=DOOMED, memory="344Mi")),
        job("healthy"),
        job("unprobed", trainer(command=["python", "/job/finishes.py"], env=[], memory="1Gi")),
        job("ignored", trainer(rate=0.25), annotations={"memslope.io/action": "ignore"}),
        job("on-gpu", trainer(rate=0.25, seconds=882, memory="8Gi"), labels=WATCHED, nodeName=node.name),
    )
    node.act(device(0, 2 * GIB), process(0, node.pid(882), 2 * GIB))
    # Apart, so that the dashboards' figures are those of the jobs above.
    namespaces("deaths", **{"memslope.io/inject": "true"}).apply(*dying_jobs())
    return ml


@pytest.fixture
def received(cluster):
    """received(path) gives what has been posted there."""

    def read(wanted):
        lines = cluster.kubectl("logs", "-n", HOME, "alerting", "-c", "receiver").stdout.splitlines()
        return [body for path, body in map(json.loads, lines) if path == wanted]

    return read


def pages(received, workload):
    return [page for page in received("/pager") if page["groupLabels"].get("workload") == workload]


def chats(received, pattern):
    return [m for body in received("/chat") for m in body["attachments"] if re.search(pattern, m["title"])]


def test_ranks_that_leak_together_are_one_warning_that_names_the_worst(ml, received, node):
    """Their limit is a quarter of an hour away, which a leak of half a minute is no evidence for."""
    growth = r"host memory \+3(\.\d+)?GiB/h since \d{4}-\d\d-\d\d \d\d:\d\d UTC"
    summary = rf"{ml.name}/ranks rank 1: {growth}, limit in 1\dm \d+s"
    [message] = eventually(lambda: chats(received, f"^{summary}$"))
    link = f"https://grafana.example/d/memslope-job?var-namespace={ml.name}&var-workload=ranks"
    assert message["title_link"] == link
    assert "The evidence does not yet show that the job will reach the limit." in message["text"]
    where = rf"in container trainer of pod ranks-1-\w+ on node {re.escape(node.name)}\."
    assert re.search(rf"Most affected: trainer.py \(pid \d+\) {where}", message["text"])
    assert message["text"].strip().endswith(f"<{link}|Dashboard> Runbook: docs/runbook.md#memslopeleak")


def test_a_leak_that_is_far_from_its_limit_wakes_nobody(ml, received):
    eventually(lambda: chats(received, "/on-gpu rank 3: host memory"))
    assert pages(received, "on-gpu") == []


def test_an_oom_kill_after_growth(ml, received):
    eventually(
        lambda: chats(received, "/killed: OOM-killed after its memory grew, in container trainer of pod killed-")
    )


def test_from_the_alert_of_a_job_without_the_probe_to_its_line_and_its_end(ml, received, alerting, tmp_path):
    [message, *_] = eventually(lambda: chats(received, "/unprobed finishes.py: host memory"))
    command = re.search(r"Next step: .*`kubectl memslope (.*?)`", message["text"])[1].split()
    name = ml.pod("unprobed")["metadata"]["name"]
    assert command == ["-n", ml.name, name, "--attach", "-c", "trainer"]

    assert "Verdict: leaking" in plugin("-n", ml.name, name, "--report", tmp_path / "before.html").stderr
    assert re.search(r"<h1>finishes.py \(pid \d+\) leaks host memory at", (tmp_path / "before.html").read_text())

    done = plugin(*command, "--duration=12", "--report", tmp_path / "attached.html")
    source = Path(__file__).with_name("finishes.py").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if ".append(" in text)
    assert re.search(rf"Cause: retained-objects: finishes.py:{line} in log keeps .* `logger.history`", done.stdout)
    assert "logger.history" in (tmp_path / "attached.html").read_text()
    [added] = ml.pod("unprobed")["spec"]["ephemeralContainers"]
    assert "capabilities" not in added["securityContext"]

    ml.kubectl("exec", name, "-c", "trainer", "--", "touch", "/tmp/finish")
    ml.kubectl("wait", "--for=condition=Complete", "job/unprobed", "--timeout=120s")
    # Until Prometheus drops its target, the dashboards show its sidecar as down.
    alerting.one(f'absent(up{{pod="{name}"}})')


def test_a_pod_from_before_the_label_is_missed(ml, received):
    eventually(lambda: chats(received, "/early: 1 opted-in pod runs without the memslope sidecar"))


@pytest.fixture(scope="module")
def ask(ml, alerting):
    """Asks as Grafana would, at one moment at which all the jobs have shown what they do."""
    alerting.one('count(memslope_container_leaking{workload=~"ranks|on-gpu|ignored",resource="host"} == 1) == 5')
    alerting.one('max(changes(memslope_container_start_time_seconds{workload="killed"}[10m])) > 0')
    alerting.one('max(memslope_injector_missed_pods{workload="early"})')
    alerting.one('memslope_container_memory_bytes{workload="on-gpu",resource="gpu"}')
    now = alerting.value("vector(time())")

    def result(expression, workload="ranks", pod=".*", resource="host", start=None, end=0):
        chosen = {"namespace": ml.name, "workload": workload, "pod": pod}
        filled = dashboards.fill(expression, chosen | {"resource": resource, "process_resource": resource})
        if start is None:
            return alerting.api("query", query=filled, time=now)["result"]
        return alerting.api("query_range", query=filled, start=now + start, end=now + end, step=2)["result"]

    return result


def shown(ask, board, title, **variables):
    """The latest value of each series of a panel, by its legend."""
    values = {}
    for target in dashboards.panels(board)[title]["targets"]:
        for found in ask(target["expr"], **variables):
            legend = re.sub(
                r"{{(\w+)}}", lambda m, of=found: of["metric"].get(m[1], ""), target.get("legendFormat", "")
            )
            # Without the random end of a pod's name, and without a PID.
            name = " ".join(re.sub(r"(-\d|gpu)-\w{5}\b| \(pid \d+\)", r"\1", legend).split())
            assert name not in values
            values[name] = float(found["value"][1])
    return values


def table(ask, title, board="fleet"):
    panel = dashboards.panels(board)[title]
    output = dashboards.through_grafana(panel, {target["refId"]: ask(target["expr"]) for target in panel["targets"]})
    boards = json.dumps([dashboards.load("fleet"), dashboards.load("job")])
    # A unit with a colon is a format of the dashboard's own.
    assert set(re.findall(r'"unit"(?:, "value")?: "(\w+)"', boards)) <= set(output["units"])
    [(columns, *rows)] = output["tables"]
    rows = [dict(zip(columns, row, strict=True)) for row in rows]
    return [row for row in rows if row.get("Job") not in ("killed", "doomed")]


def test_the_fleet_table(ml, ask, node):
    rows = table(ask, RISK_TABLE)
    assert list(rows[0]) == [
        *("Risk", "Job", "Namespace", "Kind", "Memory", "Time left", "Growth", "Pods", "GPUs", "Node")
    ]
    assert re.fullmatch(r"1\d\.\d mins 3\.\d+ GiB/h", f"{rows[0]['Time left']} {rows[0]['Growth']}")
    assert re.fullmatch(r"[89]\.\d hours 0\.\d+ GiB/h", f"{rows[2]['Time left']} {rows[2]['Growth']}")
    assert [(row["Job"], row["Pods"], row["GPUs"]) for row in rows] == [
        ("ranks", "3", "0"),
        ("ignored", "1", "0"),
        ("on-gpu", "1", "1"),
    ]
    alike = {"Risk": "warning", "Namespace": ml.name, "Kind": "Job", "Memory": "host", "Node": node.name}
    assert all(alike.items() <= row.items() for row in rows)


def test_the_fleet_table_puts_critical_jobs_first_and_leaves_out_growth_without_a_risk():
    jobs = {"warning-far": (1, 9000), "critical-far": (2, 8000), "warning-near": (1, 60), "critical-near": (2, 600)}
    jobs |= {"loading": (0, 30), "unlimited": (1, NEVER)}
    results = {
        column: [{"metric": {"workload": name}, "value": [0, figures[position]]} for name, figures in jobs.items()]
        for position, column in enumerate("AB")
    }
    results["B"][1]["metric"]["team"] = "<b>nlp</b> $pod"
    [shown_table] = dashboards.through_grafana(dashboards.panels("fleet")[RISK_TABLE], results)["tables"]
    assert shown_table == [
        ["Risk", "Job", "Time left", "team"],
        ["critical", "critical-near", "10.0 mins", "-"],
        ["critical", "critical-far", "2.2 hours", "<b>nlp</b> $pod"],
        ["warning", "warning-near", "1.0 min", "-"],
        ["warning", "warning-far", "2.5 hours", "-"],
        ["warning", "unlimited", "no forecast", "-"],
    ]


def test_deaths_without_gpu_hours_keep_a_row_each():
    death = {"kind": "oom-kill", "certain": "true", "kind_name": "OOM kill", "died_of": "OOM kill", "pod": "a-0"}
    deaths = [{"metric": death | {"workload": name}, "value": [0, at]} for name, at in (("a", 0), ("b", 60_000))]
    output = dashboards.through_grafana(dashboards.panels("fleet")["Deaths by memory"], {"A": deaths, "B": []})
    assert output["tables"] == [
        [
            ["When", "Job", "Died of", "GPU hours"],
            ["Jan 1, 00:01", "b", "OOM kill", "-"],
            ["Jan 1, 00:00", "a", "OOM kill", "-"],
        ]
    ]


def test_the_rest_of_the_fleet(ml, ask):
    missed = {"Problem": "no sidecar", "Job": "early", "Namespace": ml.name, "Pods": "1"}
    assert table(ask, "Where memslope is blind") == [missed]
    values = {
        title: shown(ask, "fleet", title) for title, p in dashboards.panels("fleet").items() if p["type"] != "table"
    }
    # The job that is killed again and again may or may not be running, and the doomed one may be at any stage.
    at_risk = values.pop("At risk")
    assert (at_risk["critical jobs"] in (0, 1, 2), at_risk["jobs"] in (3, 4, 5), at_risk["GPUs"]) == (True, True, 1)
    assert values.pop("Pods watched")[""] in (7, 8)
    # The rules record a leak up to an interval after its scrape.
    assert values.pop("Leaking jobs over time")["leaking jobs"] in (2, 3, 4, 5)
    assert values.pop("Blind spots")[""] in (1, 2)
    assert values.pop("Deaths")[""] > 0
    assert values == {}
    deaths = dashboards.panels("fleet")["Deaths by memory"]["targets"]
    assert {row["metric"]["workload"] for target in deaths for row in ask(target["expr"])} == {"killed"}


def test_the_job(ask):
    def near(*figures, margin=0.15):
        return pytest.approx(list(figures), rel=margin)

    def of_pods(found, pattern):
        return [found[pattern.format(f"ranks-{rank}", rank=rank)] for rank in range(3)]

    panels = {title: shown(ask, "job", title) for title in dashboards.panels("job") if title != FOUND}
    [told, *_] = table(ask, FOUND, "job")
    assert (told["Memory"], told["Process"], told["Pod"][:7]) == ("host", "trainer.py rank 1", "ranks-1")
    assert re.search(r"likely: .*retained-objects", told["Cause"])
    assert "--probe" in told["Next step"]
    host = panels.pop(MEMORY_GRAPH)
    totals = of_pods(host, "{} trainer")
    assert host["limit of trainer"] == GIB
    assert 30 * MIB < totals[0] < totals[1] < GIB / 2
    assert of_pods(host, "forecast {} trainer") == near(*totals)
    assert (panels.pop("Risk"), panels.pop("Blind spots")) == ({"risk": 1}, {"problems": 0})
    assert list(panels.pop("Last sample")) == ["taken"]
    assert all(0 < count < 64 for count in of_pods(panels.pop("Open file descriptors"), "{}"))
    assert [panels.pop("Time left")["time left"], panels.pop("Growth")["rate"]] == near(
        (GIB - totals[1]) / MIB, 3600 * MIB / GIB
    )
    assert of_pods(panels.pop(RANK_GRAPH), "{} trainer.py rank {rank}") == near(*totals)
    assert max(of_pods(panels.pop("Workers and children"), "{} trainer.py workers")) < 8 * MIB
    assert [panels.pop("Host memory by kind")["anonymous"]] == near(sum(totals))
    assert panels.pop("Verdict over time") == {"host": 3, "shm": 1}
    # It leaves out a container's first 10 minutes, which only a slow run of this test outlasts.
    assert all(1 < rate < 5 for rate in panels.pop(RATE_GRAPH).values())
    assert panels == {title: {} for title in ("Steps left to limit", "Progress", "Allocators, from the probe")}
    shm = shown(ask, "job", MEMORY_GRAPH, resource="shm")
    assert shm == {"limit of trainer": 64 * MIB} | {f"ranks-{rank} trainer": 0 for rank in range(3)}


def test_the_job_with_a_gpu(ask):
    gpu = {"workload": "on-gpu", "resource": "gpu"}
    assert shown(ask, "job", MEMORY_GRAPH, **gpu) == {"on-gpu trainer GPU 0": 2 * GIB, "limit of trainer": TOTAL}
    assert shown(ask, "job", RANK_GRAPH, **gpu) == {"on-gpu trainer.py rank 3": 2 * GIB}


def test_variables_and_annotations(ml, ask):
    def options(board, **variables):
        found = {}
        for variable in dashboards.load(board)["templating"]["list"]:
            if variable["type"] != "query":
                continue
            if expression := dashboards.result_query(variable):
                found[variable["name"]] = set(dashboards.result_options(variable, ask(expression, **variables)))
            else:
                selector, label = dashboards.listed_by(variable)
                found[variable["name"]] = {series["metric"][label] for series in ask(selector, **variables)}
        return found

    assert ml.name in options("fleet")["namespace"]
    chain = options("job")
    assert ml.name in chain["namespace"]
    assert chain["workload"] >= {"ranks", "healthy", "on-gpu"}
    assert chain["pod"] == {pod["metadata"]["name"] for pod in ml.get("pods", "-lcase=ranks")["items"]}
    assert list(shown(ask, "job", RANK_GRAPH, pod=min(chain["pod"]))) == ["ranks-0 trainer.py rank 0"]
    # The graphs are repeated over these.
    assert (chain["resource"], chain["process_resource"]) == ({"host", "shm"}, {"host"})
    assert options("job", workload="on-gpu")["process_resource"] == {"host", "gpu"}
    for mark in dashboards.load("job")["annotations"]["list"]:
        assert [found["metric"]["container"] for found in ask(mark["expr"], "killed", start=-600)] == ["trainer"]
        assert ask(mark["expr"], "ranks", start=-600) == []


@pytest.mark.parametrize("case", ["spike", "worker"])
def test_a_death_without_a_leak_is_a_warning_without_a_controller_or_kube_state_metrics(ml, received, case):
    title = rf"^{HOME}-deaths/{case}: dies.py rank 3 was OOM-killed \(spike\) at "
    [message, *_] = eventually(lambda: chats(received, title))
    assert re.search(
        rf"in container trainer of pod {case}-\w+ on node \S+\. .* level at .* Next step: Raise", message["text"]
    )
    assert pages(received, case) == []


def test_a_job_that_is_too_small_is_told_so(ml, received):
    """It grew, so the alert is MemslopeOOMKilled if a scrape has caught the cgroup's count of kills before its end."""
    eventually(lambda: any("never levelled off" in message["text"] for message in chats(received, "/too-small")))


def test_it_resolves_and_only_a_job_that_would_die_has_paged(ml, received, alerting):
    for pod in ml.get("pods", "-lcase=ranks")["items"]:
        ml.kubectl("exec", pod["metadata"]["name"], "-c", "trainer", "--", "python", "-c", FIX_LEAK)
    eventually(lambda: chats(received, "^No longer firing, check that the job is alive: .*/ranks "))
    assert (len(chats(received, f"^{ml.name}/ranks")), pages(received, "ranks")) == (1, [])
    eventually(lambda: pages(received, "doomed")[-1]["status"] == "resolved")
    alert = pages(received, "doomed")[0]["alerts"][0]
    assert alert["labels"]["alertname"] in ("MemslopeLimitImminent", "MemslopeLeakNearLimit")
    assert re.search(
        r"/doomed rank 3: host memory \+[67](\.\d+)?GiB/h .*, limit in \d+s$", alert["annotations"]["summary"]
    )
    assert ml.pod("doomed")["status"]["phase"] == "Running"
    assert alerting.value(f'max(memslope_injector_sidecar_pods{{pod_namespace="{ml.name}"}})') >= 6
    assert (
        chats(received, "/(healthy|ignored|kill-9)") == pages(received, "healthy") == pages(received, "ignored") == []
    )
    rules = [rule for group in alerting.api("rules")["groups"] for rule in group["rules"]]
    assert [rule["name"] for rule in rules if rule["health"] != "ok"] == []
