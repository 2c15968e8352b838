"""A real Prometheus on a past that is filled in beforehand."""

import json
import subprocess

from tests.support import needs


def backfill(directory, lines):
    """Each line is a series, a value and a Unix time. Those of one series are together and in order."""
    (directory / "past.txt").write_text("".join(f"{line}\n" for line in lines) + "# EOF\n")
    command = [needs.program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=200h"]
    subprocess.run([*command, "past.txt", "data"], cwd=directory, check=True, capture_output=True)


def start_prometheus(launch, *flags, scrape_configs=()):
    """On the blocks under `data` in the launcher's directory. Gives its URL and its PID."""
    (launch.directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": scrape_configs}))
    own = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"
    server = launch(needs.program("prometheus"), *own, *flags)
    server.wait_for_output("ready to receive")
    return "http://" + server.wait_for_output(r'Listening on" .*address=(127.0.0.1:\d+)')[1], server.pid
