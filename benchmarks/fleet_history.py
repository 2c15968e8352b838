"""The past of benchmarks.fleet, sent by remote write. As text for promtool it would be over 10 GB."""

import re
import struct
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet_pods import BLANK
from benchmarks.tsdb_blocks import varint

LEAST = 600
"""Seconds of history that every series has."""
_SLICE = 1800
"""Prometheus refuses a sample that is an hour older than its newest."""
_BATCH = 10
_SELECTOR = re.compile(r"([a-z_:]+)(?:\{([^}]*)\})?(?:\[(\d+)([smh]))?")


def _field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def _encode(series, times):
    """A WriteRequest, in which each of these labels and values is held at all the times."""
    stamps, message = [b"\x10" + varint(int(1000 * at)) for at in times], []
    for labels, value in series:
        pairs = (_field(1, _field(1, name.encode()) + _field(2, labels[name].encode())) for name in sorted(labels))
        figure = b"\x09" + struct.pack("<d", value)
        message.append(_field(1, b"".join([*pairs, *(_field(2, figure + stamp) for stamp in stamps)])))
    return b"".join(message)


def _send(url, message):
    if message:
        # Snappy's format, as one literal.
        body = varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        urllib.request.urlopen(urllib.request.Request(f"{url}/api/v1/write", body, headers), timeout=120).close()


def _send_pods(url, pods, messages):
    def send(first):
        _send(url, b"".join(pod.names.fill(messages[pod.shape]) for pod in pods[first : first + _BATCH]))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, range(0, len(pods), _BATCH)))


def _scrape(shape):
    samples = [one for family in text_string_to_metric_families(shape.page().decode()) for one in family.samples]
    series = [({"__name__": one.name} | one.labels, one.value) for one in samples] + [({"__name__": "up"}, 1)]
    return [(labels | BLANK.target, value) for labels, value in series]


def _depths(queries):
    """Gives a function that tells how far back a series is read."""
    reads = defaultdict(list)
    for expression, span in queries:
        for name, matchers, number, unit in _SELECTOR.findall(expression):
            seconds = span + int(number or 0) * {"h": 3600, "m": 60}.get(unit, 1)
            reads[name].append((dict(re.findall(r'(\w+)="([^"]*)"', matchers)), seconds))
    return lambda labels: max(
        [LEAST, *(seconds for wanted, seconds in reads[labels["__name__"]] if wanted.items() <= labels.items())]
    )


def _record(api, rules, at):
    """What the recording rules make of that moment."""
    recorded = []
    for rule in (rule for rule in rules if "record" in rule):
        rows = api.ask("query", {"query": rule["expr"], "time": at}, post=True)["data"]["result"]
        series = [(row["metric"] | {"__name__": rule["record"]}, float(row["value"][1])) for row in rows]
        _send(api.url, _encode(series, [at]))
        recorded += series
    return recorded


def backfill(api, pods, rules, queries, scrape_interval, rule_interval):
    """Each series gets its present value, as far back as it is read. `queries` has expressions with their spans."""
    depth = _depths([*queries, *((rule["expr"], 0) for rule in rules)])
    scrapes = {shape: _scrape(shape) for shape in {pod.shape for pod in pods}}
    longest = max(depth(labels) for series in scrapes.values() for labels, _ in series)
    now = int(time.time())
    first = now - longest - 1

    leaking = [pod for pod in pods if pod.shape.leak]
    _send_pods(api.url, leaking, {shape: _encode(series, [first]) for shape, series in scrapes.items()})
    recorded = _record(api, rules, first)

    def past(series, interval, ago, end):
        return _encode([one for one in series if depth(one[0]) >= ago], range(now - ago, end, interval))

    agos = [*range(longest, LEAST, -_SLICE), LEAST]
    for ago, until in zip(agos, [*agos[1:], None], strict=True):
        # The last slice also covers the time that the others took to send.
        end = now - until if until else int(time.time())
        _send_pods(api.url, pods, {shape: past(series, scrape_interval, ago, end) for shape, series in scrapes.items()})
        _send(api.url, past(recorded, rule_interval, ago, end))
