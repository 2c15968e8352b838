"""`make preview`: draws the dashboards with Grafana's components in Chromium, as pictures under build/preview.

The dashboards and the rules are those that the chart renders, and their queries run on a real Prometheus.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict

from memslope.web.query_api import QueryApi
from tests.preview.scenes import SCENES
from tests.preview.scripted_pods import HOUR, INTERVAL, NOW, scrapes
from tests.preview.view import WIDTH, View
from tests.support import dashboards, needs
from tests.support.chart import named, render
from tests.support.live import ROOT, Launcher
from tests.support.prometheus import backfill, start_prometheus

OUTPUT = ROOT / "build/preview"
VALUES = {"prometheusRule": {"enabled": True}, "ownerLabels": ["team"]}
PAGE = """<!doctype html>
<meta charset="utf-8"><link rel="stylesheet" href="page.css">
<div id="root"></div><script>window.view = {view}</script><script src="page.js"></script>
"""
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--hide-scrollbars", "--enable-logging=stderr", "--virtual-time-budget=5000"),
    *("--no-first-run", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


@contextlib.contextmanager
def prometheus(directory):
    # The launcher would find the address of the last start in it.
    (directory / "output-0.log").unlink(missing_ok=True)
    launch = Launcher(directory)
    try:
        yield start_prometheus(launch)[0]
    finally:
        launch.end_all(quietly=True)


def store_scrapes(directory, pods):
    points = defaultdict(list)
    for pod in pods:
        for name, labels, value, time in scrapes(pod):
            points[name, *labels.items()].append(f"{float(value)} {time}")
    lines = []
    for (name, *labels), own in points.items():
        selector = ",".join(f"{label}={json.dumps(text, ensure_ascii=False)}" for label, text in labels)
        lines += (f"{name}{{{selector}}} {point}" for point in own)
    backfill(directory, lines)
    (directory / "past.txt").unlink()


def store_rules(directory, rules):
    """Evaluates the recording rules over the past."""
    (directory / "rules.json").write_text(json.dumps(rules))
    span = f"--start={NOW - 6 * HOUR}", f"--end={NOW}", f"--eval-interval={INTERVAL}s"
    with prometheus(directory) as url:
        command = [needs.program("promtool"), "tsdb", "create-blocks-from", "rules", *span, f"--url={url}"]
        subprocess.run([*command, "--output-dir=data", "rules.json"], cwd=directory, check=True, capture_output=True)


def draw(name, view):
    page, picture = OUTPUT / f"{name}.html", OUTPUT / f"{name}.png"
    page.write_text(PAGE.format(view=json.dumps(view).replace("<", r"\u003c")))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium refuses to run as root with its sandbox.
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        flags += f"--window-size={WIDTH},{view['height']}", f"--screenshot={picture}"
        done = subprocess.run([needs.program("chromium"), *flags, page.as_uri()], capture_output=True, text=True)
    if done.returncode or "Uncaught" in done.stderr:
        raise SystemExit(f"Chromium could not draw {page}:\n{done.stderr}")
    print(picture.relative_to(ROOT), flush=True)


def preview(name, chart, *, redraw):
    scene, directory = SCENES[name], OUTPUT / "prometheus" / name
    if not (redraw and directory.exists()):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        store_scrapes(directory, scene.pods)
        if scene.has_rules:
            store_rules(directory, named(chart, "PrometheusRule", "memslope")["spec"])
    fleet, job = (dashboards.provisioned(chart, board) for board in ("fleet", "job"))
    namespaces = {pod.workload: pod.namespace for pod in scene.pods}
    with prometheus(directory) as url:
        api = QueryApi(url, dict, 120)
        draw(f"{name}-fleet", View(api, fleet, NOW, {}).describe(open_rows=False))
        for workload in scene.jobs:
            view = View(api, job, NOW, {"namespace": namespaces[workload], "workload": workload})
            draw(f"{name}-{workload}", view.describe(open_rows=False))
            if workload == scene.jobs[0]:
                draw(f"{name}-{workload}-details", view.describe(open_rows=True))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.preview", description=__doc__)
    parser.add_argument("--scene", action="append", choices=SCENES, help="draw only this one")
    parser.add_argument("--redraw", action="store_true", help="use the metrics of the last run, which is faster")
    options = parser.parse_args()
    # Prometheus has a session of its own, and would outlive a plain SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chart = render(values=VALUES)
    for name in options.scene or SCENES:
        preview(name, chart, redraw=options.redraw)


if __name__ == "__main__":
    main()
