"""The example's Alertmanager template and routes, run by amtool, which is installed with the cluster."""

import json
import subprocess

import pytest

from tests.support import needs
from tests.support.live import ROOT

JOB = {"namespace": "ml", "workload": "ft", "workload_kind": "Job"}
WARNS, PAGES = "MemslopeDiedOfMemory", "MemslopeOOMKilled"


@pytest.mark.parametrize(
    ("names", "job", "title"),
    [
        (["MemslopeLeak"], JOB, "No longer firing, check that the job is alive: MemslopeLeak"),
        (["MemslopeLeak", WARNS], JOB, f"Expired, not fixed: {WARNS}"),
        ([PAGES], JOB, f"Expired, not fixed: {PAGES}"),
        (["MemslopeInjectorDown"], {}, "No longer firing: MemslopeInjectorDown"),
    ],
)
def test_a_resolved_notification_is_no_good_news(tmp_path, names, job, title):
    alerts = [{"status": "resolved", "labels": job | {"alertname": n}, "annotations": {"summary": n}} for n in names]
    (tmp_path / "data.json").write_text(json.dumps({"status": "resolved", "alerts": alerts}))
    command = [needs.program("amtool"), "template", "render", '--template.text={{ template "memslope.title" . }}']
    command += [f"--template.glob={ROOT}/examples/alertmanager/*.tmpl", f"--template.data={tmp_path}/data.json"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == title


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ("team=nlp severity=warning", "nlp-chat"),
        ("team=nlp severity=critical", "nlp-pager"),
        ("team=vision severity=critical", "pager"),
        ("severity=warning", "chat"),
    ],
)
def test_an_alert_goes_to_its_team_or_else_to_the_platform(labels, receiver):
    command = [needs.program("amtool"), "config", "routes", "test", "alertname=MemslopeLeak", *labels.split()]
    command.append(f"--config.file={ROOT}/examples/alertmanager/alertmanager.yml")
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == receiver
