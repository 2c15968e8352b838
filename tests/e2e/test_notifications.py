"""The example's Alertmanager template, rendered by amtool, which is installed with the cluster."""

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
