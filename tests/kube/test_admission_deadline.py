"""All the lookups of a review share one deadline, so that its answer comes while the API server still waits."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import pytest

from memslope.kube import api
from memslope.kube.webhook import cache
from memslope.kube.webhook.injector import Injector, lookup_seconds
from memslope.kube.webhook.quota import job_pods
from memslope.web.server import Request
from tests.support.pods import SETTINGS
from tests.support.quota_cluster import pod_of, quota_cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with quota_cluster(tmp_path, monkeypatch) as running:
        running.quota(1024)
        yield running


@pytest.mark.parametrize(
    ("query", "seconds"), [("", 4), ("?timeout=30s", 29), ("?a=b&timeout=1s", 0.5), ("?timeout=nans", 4)]
)
def test_the_time_comes_from_the_request(query, seconds):
    assert lookup_seconds(f"/inject/pod{query}") == seconds


def test_a_slow_api_server_gets_the_pod_labelled_in_time(cluster, monkeypatch):
    monkeypatch.setattr(job_pods, "_PAGE_SIZE", "1")
    pod = pod_of(cluster.job("a", 4))
    for _ in range(3):
        cluster.store(pod)
    # On this clock each request takes 6 s.
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=lambda: 6.0 * len(cluster.calls), sleep=time.sleep))
    injector = Injector(SETTINGS, None)
    injector._lookups = cluster.lookups
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": pod}
    body = json.dumps({"request": request}).encode()
    response = json.loads(injector._route_webhook(Request("POST", "/inject/namespace?timeout=30s", body)).body)
    assert api.OUT_OF_TIME in base64.b64decode(response["response"]["patch"]).decode()
    paths = [call.path.rpartition("/")[2] for call in cluster.calls]
    assert paths == ["limitranges", "resourcequotas", "a", "pods", "pods"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_lookup_that_hangs_is_given_up_even_if_it_is_another_reviews(cluster, monkeypatch, is_shared):
    monkeypatch.setattr(cache, "CACHE_SECONDS", 3600)
    pod, started, released = pod_of(cluster.job("a", 1)), Event(), Event()

    def hang(_):
        started.set()
        released.wait(20)
        released.set()

    cluster.intercept = hang
    with ThreadPoolExecutor(1) as pool:
        if is_shared:
            pool.submit(cluster.admit, pod)
            started.wait(20)
        with api.time_limit(0.05):
            admitted = cluster.admit(pod)
        was_answered = released.is_set()
        released.set()
    assert (admitted.left_out, was_answered) == ("api-error", False)
