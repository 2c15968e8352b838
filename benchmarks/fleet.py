"""A real Prometheus on 5,000 made-up pods: its series and memory, and the time of each rule and query.

Each pod is a target of its own, as a sidecar is. A rule's time is Prometheus's own figure while the alerts fire, so it
includes the queries in their texts. The rules are the chart's, with one owner label.
A query's time is the client's. There are no series of kube-state-metrics.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import re
import signal
import socket
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.fleet_history import backfill
from benchmarks.fleet_pods import make_pods
from memslope.kube.controller.fleet import FleetReader
from memslope.kube.controller.objects import OomKill
from memslope.web.query_api import QueryApi, StrictPrometheus
from tests.support import dashboards, needs
from tests.support.chart import load_all, named, render
from tests.support.fleet import serve
from tests.support.live import Launcher, wait_for

SCRAPE_INTERVAL = 15
RULE_INTERVAL = 30
"""The Prometheus operator's default, and half of Prometheus's own."""
RANGE, STEP = 6 * 3600, 120
"""The dashboard's default range, and the step that Grafana rounds its 200 points to."""
REPEATS = 5
KILLED = 10
VALUES = {"prometheusRule": {"enabled": True}, "ownerLabels": ["team"]}
BASELINE = "count(memslope_container_memory_bytes)"
OF_A_PASS = "time", "watched jobs", "leaking pods", "pods near a limit", "scrape times", "suspects", "figures", "kills"


class TimedApi(QueryApi):
    def __init__(self, url):
        super().__init__(url, dict, 130)
        self.calls = []
        """The seconds of each, and the most samples that it held."""

    def ask(self, endpoint, parameters, *, post=False):
        began = time.monotonic()
        answer = super().ask(endpoint, {**parameters, "stats": "all"}, post=post)
        seconds = time.monotonic() - began
        assert answer["status"] == "success", answer
        stats = answer["data"].get("stats") if isinstance(answer["data"], dict) else None
        self.calls.append((seconds, stats["samples"]["peakSamples"] if stats else 0))
        return answer

    def rows(self, expression):
        return self.ask("query", {"query": expression}, post=True)["data"]["result"]

    def value(self, expression):
        return sum(float(row["value"][1]) for row in self.rows(expression))

    def cost(self, endpoint, **parameters):
        self.ask(endpoint, parameters, post=endpoint.startswith("query"))
        return self.calls[-1]


def chart_rules():
    return named(render(values=VALUES), "PrometheusRule", "memslope")["spec"]


def each_rule(rule_file):
    return [rule for group in rule_file["groups"] for rule in group["rules"]]


def chart_dashboard():
    return dashboards.provisioned(render(values=VALUES), "fleet")


def panel_queries(board):
    """By name, each expression for all namespaces, and the range that it is asked over."""
    queries, variables = {}, dashboards.constants(board) | {"namespace": ".*", "dead": ""}
    for title, panel in dashboards.panels_of(board).items():
        for target in panel["targets"]:
            column = re.search(rf'"Value #{target["refId"]}": "(.+?)"', json.dumps(panel))
            expression = dashboards.fill(target["expr"], variables)
            queries[f"{title}: {column[1]}" if column else title] = expression, 0 if target.get("instant") else RANGE
    return queries


def configuration(pods, address, version):
    targets = [
        {"targets": [address], "labels": pod.names.target | {"__metrics_path__": f"/{number}"}}
        for number, pod in enumerate(pods)
    ]
    # The pages have no Content-Type. Prometheus 3 needs this setting for that, and Prometheus 2 refuses it.
    fallback = {} if version.startswith("2.") else {"fallback_scrape_protocol": "PrometheusText0.0.4"}
    return {
        "global": {"scrape_interval": f"{SCRAPE_INTERVAL}s", "evaluation_interval": f"{RULE_INTERVAL}s"},
        "scrape_configs": [{"job_name": "memslope-sidecar", "static_configs": targets, **fallback}],
        "rule_files": ["rules.json"],
    }


@contextlib.contextmanager
def backfilled(pods, rules, queries):
    """A Prometheus that has the pods' past. Gives its API, its process and the directory of its settings."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        home = Path(directory)
        launch = Launcher(home)
        stack.callback(launch.end_all, quietly=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            listen = f"127.0.0.1:{free.getsockname()[1]}"
        (home / "prometheus.yml").write_text("{}")
        flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={listen}"
        prometheus = launch(needs.program("prometheus"), *flags, "--web.enable-remote-write-receiver")
        prometheus.wait_for_output("ready to receive")
        api = TimedApi(f"http://{listen}")
        backfill(api, pods, each_rule(rules), queries, SCRAPE_INTERVAL, RULE_INTERVAL)
        yield api, prometheus, home


@contextlib.contextmanager
def watching(pods, rules, queries):
    """A Prometheus that has the pods' past and scrapes them. Gives its API, its PID and a loader of rules."""

    def page(request):
        pod = pods[int(request.path[1:])]
        return 200, pod.names.fill(pod.shape.page())

    with contextlib.ExitStack() as stack:
        agents = serve(page)
        stack.callback(agents.shutdown)
        # The default backlog of 5 would fail scrapes.
        agents.socket.listen(1024)
        api, prometheus, home = stack.enter_context(backfilled(pods, rules, queries))
        version = api.ask("status/buildinfo", {})["data"]["version"]
        settings = configuration(pods, agents.url.removeprefix("http://"), version)
        (home / "prometheus.yml").write_text(json.dumps(settings))

        def load(rule_file):
            (home / "rules.json").write_text(json.dumps(rule_file))
            prometheus.send_signal(signal.SIGHUP)
            names = {
                group["name"]: [r.get("record") or r["alert"] for r in group["rules"]] for group in rule_file["groups"]
            }
            wait_for(lambda: time.sleep(2) or loaded_rules(api) == names, 180)

        load(rules)
        wait_for(lambda: time.sleep(2) or api.value("count(scrape_samples_scraped > 0)") == len(pods), 180)
        yield api, prometheus.pid, load


def loaded_rules(api):
    return {
        group["name"]: [rule["name"] for rule in group["rules"]] for group in api.ask("rules", {})["data"]["groups"]
    }


def ask_as_grafana(api, board, now=None):
    now = now or int(time.time())
    span = {"start": now // STEP * STEP - RANGE, "end": now // STEP * STEP}
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = dashboards.listed_by(variable)
            match = {"match[]": dashboards.fill(selector, {"namespace": ".*"})}
            yield f"{variable['label']} (variable)", api.cost(f"label/{label}/values", **span, **match)
    for name, (expression, ranged) in panel_queries(board).items():
        if ranged:
            yield f"{name} (range)", api.cost("query_range", query=expression, step=STEP, **span)
        else:
            yield name, api.cost("query", query=expression, time=now)


def ask_as_controller(api, leaking):
    findings, first = FleetReader(StrictPrometheus(api), 120), len(api.calls)
    overview = findings.overview()
    reports = findings.reports(overview.leaking, overview.time)
    assert sum(any(report.leaks for report in own) for own in reports.values()) == leaking
    kill = OomKill(container="trainer", started=0, time=overview.time)
    findings.growth_before(dict.fromkeys(sorted(overview.leaking)[:KILLED], kill), overview.time)
    return zip(OF_A_PASS, api.calls[first:], strict=True)


def time_queries(api, leaking):
    baseline, board, controller = [], defaultdict(list), defaultdict(list)
    as_grafana = functools.partial(ask_as_grafana, api, chart_dashboard())
    for _ in range(REPEATS):
        for costs, ask in (board, as_grafana), (controller, lambda: ask_as_controller(api, leaking)):
            baseline.append(api.cost("query", query=BASELINE)[0])
            for name, cost in ask():
                costs[name].append(cost)
    return baseline, board, controller


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def time_dashboards(pods, rules, boards):
    """On the pods' past alone. Without scrapes and rules, Prometheus's CPU time is that of the queries."""
    baseline, costs, cpu = [], defaultdict(lambda: defaultdict(list)), defaultdict(list)
    now, queries = int(time.time()), [query for board in boards.values() for query in panel_queries(board).values()]
    with backfilled(pods, rules, queries) as (api, prometheus, _):
        # They take turns, so that a busy machine slows all alike.
        for _, (title, board) in itertools.product(range(REPEATS), boards.items()):
            baseline.append(api.cost("query", query=BASELINE, time=now)[0])
            began = cpu_seconds(prometheus.pid)
            for name, cost in ask_as_grafana(api, board, now):
                costs[title][name].append(cost)
            cpu[title].append(cpu_seconds(prometheus.pid) - began)
    print(f"baseline, {BASELINE}: {1000 * statistics.median(baseline):.1f} ms. Times are medians of {REPEATS}")
    for title in boards:
        print_table(title, costs[title], statistics.median(baseline))
        print(f"  {'CPU time of Prometheus':52}{1000 * statistics.median(cpu[title]):9.1f}", flush=True)


def time_rules(api, pid):
    """Each group's evaluations, and Prometheus's memory meanwhile."""
    wait_for(lambda: time.sleep(2) or api.value('count(ALERTS{alertname="MemslopeLeak", alertstate="firing"})'), 300)
    seen, memory, deadline = defaultdict(dict), [], time.monotonic() + 20 * RULE_INTERVAL
    while not seen or min(map(len, seen.values())) <= REPEATS:
        assert time.monotonic() < deadline, "the rules do not finish"
        time.sleep(RULE_INTERVAL / 6)
        memory.append(int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 2**20)
        for group in api.ask("rules", {})["data"]["groups"]:
            assert not [rule["lastError"] for rule in group["rules"] if rule.get("lastError")]
            seen[group["name"]].setdefault(group["lastEvaluation"], group)
    # What was there at the first look may have run beside the queries, or before the alerts fired.
    return {name: list(evaluations.values())[1:] for name, evaluations in seen.items()}, memory


def print_series(api, pods, rules):
    scraped = {row["metric"]["pod"]: int(row["value"][1]) for row in api.rows("scrape_samples_scraped")}
    kinds = defaultdict(list)
    for pod in pods:
        kinds[pod.shape.ranks, bool(pod.shape.leak)].append(scraped[pod.names.pod])
    for (ranks, leaks), counts in sorted(kinds.items()):
        what = f"{ranks} GPU{'s' * (ranks > 1)}, {'leaking' if leaks else 'healthy'}"
        print(f"{len(counts):6} pods with {what}: {statistics.mean(counts):.0f} series each")
    recorded = sum(api.value(f"count({rule['record']})") for rule in each_rule(rules) if "record" in rule)
    others = api.value('count({__name__=~"up|scrape_.+"})'), api.value('count({__name__=~"ALERTS.*"})')
    exported = sum(scraped.values())
    print(
        f"series: {exported + recorded + sum(others):,.0f} = {exported:,} exported ({exported / len(pods):.0f} a pod)"
        f" + {others[0]:,.0f} about scrapes + {recorded:,.0f} recorded + {others[1]:,.0f} of alerts"
    )
    firing = Counter(row["metric"]["alertname"] for row in api.rows('ALERTS{alertstate="firing"}'))
    print("firing:", ", ".join(f"{count} {name}" for name, count in firing.most_common()))
    print(f"failed scrapes in the last 3 min: {api.value('count_over_time(up[3m]) - sum_over_time(up[3m])'):.0f}")


def print_table(title, costs, baseline, totals=None):
    """Gives the median of the totals."""

    def line(name, times, samples=""):
        median = statistics.median(times)
        print(f"  {name:52}{1000 * median:9.1f}{median / baseline:12.2f}{samples:>14}".rstrip())
        return median

    print(f"\n{title:54}{'ms':>9}{'x baseline':>12}{'peak samples':>14}")
    for name, own in costs.items():
        line(name, [seconds for seconds, _ in own], f"{max(samples for _, samples in own):,}")
    return line("total", totals or [sum(cost[0] for cost in run) for run in zip(*costs.values(), strict=True)])


def print_rules(api, groups, baseline):
    total = 0
    for name, evaluations in sorted(groups.items()):
        costs = {}
        for position, rule in enumerate(evaluations[0]["rules"]):
            _, samples = api.cost("query", query=rule["query"])
            costs[rule["name"]] = [(group["rules"][position]["evaluationTime"], samples) for group in evaluations]
        total += print_table(f"rules of {name}", costs, baseline, [group["evaluationTime"] for group in evaluations])
    print(
        f"\nall rules: {total:.2f} s, {total / baseline:.0f} x baseline, {total / RULE_INTERVAL:.0%} of their interval"
    )


def time_baseline(api):
    return [api.cost("query", query=BASELINE)[0] for _ in range(REPEATS)]


def measure(api, pid, pods, rules, only_rules):
    leaking = sum(bool(pod.shape.leak) for pod in pods)
    baselines, board, controller = (time_baseline(api), {}, {}) if only_rules else time_queries(api, leaking)
    groups, memory = time_rules(api, pid)
    baselines += time_baseline(api)
    baseline, version = statistics.median(baselines), api.ask("status/buildinfo", {})["data"]["version"]
    print(f"Prometheus {version}, scrapes every {SCRAPE_INTERVAL} s, rules every {RULE_INTERVAL} s")
    print(f"{len(pods)} pods in {len({pod.names.workload for pod in pods})} jobs, {leaking} pods leaking")
    print_series(api, pods, rules)
    print(f"resident memory without mapped files: {statistics.median(memory):.1f} GiB (at most {max(memory):.1f})")
    print(f"baseline, {BASELINE}: {1000 * baseline:.1f} ms. Times are medians of {REPEATS}")
    print_rules(api, groups, baseline)
    if not only_rules:
        print_table("fleet dashboard, all namespaces", board, baseline)
        print_table("a pass of the controller", controller, baseline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--only-rules", action="store_true", help="leave out the dashboard and the controller")
    parser.add_argument("--compare", type=Path, nargs="+", default=(), metavar="FILE", help="then time these rules too")
    parser.add_argument(
        "--only-dashboard",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="time only the fleet dashboard and these, without scrapes",
    )
    options = parser.parse_args()
    if options.pods < 1:
        parser.error("--pods must be at least 1")
    # Prometheus has a session of its own, and would outlive a plain SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pods, rules = make_pods(options.pods), chart_rules()
    if options.only_dashboard is not None:
        others = {str(path): json.loads(path.read_text()) for path in options.only_dashboard}
        time_dashboards(pods, rules, {"fleet dashboard, all namespaces": chart_dashboard()} | others)
        return
    others = {path: load_all(path.read_text())[0] for path in options.compare}
    queries = [] if options.only_rules else list(panel_queries(chart_dashboard()).values())
    queries += [(rule["expr"], 0) for other in others.values() for rule in each_rule(other)]
    with watching(pods, rules, queries) as (api, pid, load):
        measure(api, pid, pods, rules, options.only_rules)
        for path, other in others.items():
            print(f"\nThe rules of {path}", flush=True)
            load(other)
            measure(api, pid, pods, other, only_rules=True)


if __name__ == "__main__":
    main()
