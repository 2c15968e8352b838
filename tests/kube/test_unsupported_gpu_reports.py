"""Another vendor's GPU is named wherever a person reads findings."""

from memslope.collectors.gpu.backend import unsupported_issue
from memslope.collectors.gpu.registry import all_backends
from memslope.console import Console
from memslope.model.findings import Findings
from memslope.reports.html_report import render_page
from memslope.reports.summary import summary_lines
from tests.compatibility.golden_files import load
from tests.compatibility.test_cluster_objects import api_server
from tests.support.live import memslope


def test_in_the_summary_and_the_html_report():
    findings = Findings(issues=(unsupported_issue(all_backends()[0], "an AMD GPU"),))
    assert any("AMD GPU, which is not supported" in text for text, _ in summary_lines(Console(), findings, "ended"))
    assert "AMD GPU, which is not supported" in render_page([(None, findings)], "ended")


def test_in_a_pods_status(tmp_path):
    pod = load("cluster/objects.json")["/api/v1/pods"]["items"][0]
    pod["spec"]["containers"][0]["resources"] = {"limits": {"amd.com/gpu": "1"}}
    with api_server(
        {"/api/v1/namespaces/ml/pods": {"items": [pod]}, "/apis/coordination.k8s.io/v1/leases": {"items": []}}, tmp_path
    ) as (kubeconfig, _):
        result = memslope("status", pod["metadata"]["name"], "--kubeconfig", kubeconfig)
    assert "amd.com/gpu is not supported" in result.stdout
