"""Jobs that got the sidecar from the webhook. They all start at once, and each test waits for its own."""

import json
import re
from datetime import datetime

import pytest

from tests.e2e.harness import HOME, IMAGE, SUSTAIN, eventually, job, sidecar, status, trainer
from tests.support.live import MIB

INJECT = {"memslope.io/inject": "true"}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 2000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
GUARANTEED = {"limits": {"cpu": "100m", "memory": "128Mi"}}
DROP_USER = (
    "import os, subprocess as s; "
    "s.run(['python', '/job/trainer.py', '0', '900'], user=1234, group=4321, env={**os.environ, 'RANK': '5'})"
)
FORGER = """
import http.server as h
class Page(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.send_header("Content-Type", "text/plain; version=0.0.4"); self.end_headers()
        self.wfile.write(b'memslope_container_leaking{namespace="victim",pod="victim",workload="forger"} 1\\n')
server = h.HTTPServer(("", 9847), Page); server.timeout = 1
for _ in range(2000): server.handle_request()
"""
AGENTS_STATUS = """
import glob
for path in glob.glob("/proc/*/cmdline"):
    if b"--sidecar" + b"=" in open(path, "rb").read():
        print(open(path.replace("cmdline", "status")).read())
"""


@pytest.fixture(scope="module")
def ml(cluster, namespaces, prometheus, monitored):
    cluster.install()
    ml = namespaces("ml", **INJECT, **{"pod-security.kubernetes.io/enforce": "privileged"})
    proxy = trainer(name="proxy", memory="100Mi", env=[], securityContext={"runAsUser": 1337, "runAsGroup": 1337})
    forger = {"name": "memslope", "command": ["python", "-c", FORGER]}
    ml.apply(
        job("leaky", trainer(rate=2, memory="256Mi")),
        job("healthy"),
        job("short", trainer(seconds=8)),
        job("restarted", trainer(rate=0.5)),
        job("opted-out", labels={"memslope.io/inject": "false"}),
        job("image-user", trainer(image=IMAGE)),
        job("entry-point", trainer(command=["python", "-c", DROP_USER])),
        job("rdma", trainer(securityContext={"capabilities": {"add": ["IPC_LOCK"]}})),
        job("several", proxy, trainer()),
        job("unlimited", trainer(memory=None)),
        job("guaranteed", trainer(resources=GUARANTEED)),
        job("host-pid", hostPID=True),
        job("host-network-1", trainer(memory="301Mi"), hostNetwork=True),
        job(
            "forger",
            trainer(**forger, ports=[{"name": "memslope", "containerPort": 9847}]),
            labels={"memslope.io/sidecar": "true"},
        ),
    )
    return ml


def total(workload, metric="memory_bytes", container="trainer", **labels):
    further = "".join(f',{label}="{value}"' for label, value in labels.items())
    return f'memslope_container_{metric}{{workload="{workload}",container="{container}",resource="host"{further}}}'


def assert_sees_all(prometheus, workload, rank=3):
    prometheus.one(f'memslope_process_memory_bytes{{workload="{workload}",role="rank",rank="{rank}"}}')
    prometheus.one(total(workload, "memory_basis", basis="cgroup"))
    assert prometheus.query(f'memslope_source_gap{{workload="{workload}",source!="nvml"}}') == []


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_leak_is_flagged_with_its_process_and_limit(ml, either):
    labels, _ = either.one('max_over_time(memslope_process_leaking{workload="leaky"}[10m]) == 1')
    pod = ml.pod("leaky")["metadata"]["name"]
    wanted = {"namespace": ml.name, "pod": pod, "container": "trainer", "workload_kind": "Job", "process": "trainer.py"}
    assert labels.items() >= (wanted | {"role": "rank", "rank": "3", "job": "memslope-sidecar"}).items()
    assert not [label for label in labels if label.startswith("exported_")]
    assert either.value(f"max_over_time({total('leaky', 'limit_bytes')}[10m])") == 256 * MIB


def test_a_root_trainer_has_ranks_and_a_true_total(ml, prometheus):
    assert_sees_all(prometheus, "healthy")
    assert prometheus.value('memslope_group_processes{workload="healthy",group="workers"}') == 2
    summed = prometheus.value('sum(memslope_process_memory_bytes{workload="healthy"})')
    assert 24 * MIB < prometheus.value(total("healthy")) < summed / 2
    prometheus.one('count(count by (container) (memslope_process_memory_bytes{workload="healthy"})) == 1')


def test_the_sidecar_has_no_token(ml):
    ml.wait_for("healthy", "Running")
    listing = "import os; print(os.listdir('/var/run/secrets/kubernetes.io/serviceaccount'))"
    assert ml.in_sidecar("healthy", listing) == "[]\n"


def test_the_jobs_own_pkill_would_not_find_it(ml):
    seen = ml.in_sidecar(
        "healthy", "import glob; print(*(open(p).read() for p in glob.glob('/proc/*/cmdline')), sep='\\n')"
    )
    [agent] = [line for line in seen.splitlines() if "--sidecar" in line]
    assert not re.search("python|train|healthy", agent)


def test_a_job_completes_without_waiting_for_its_sidecar(ml):
    pod = ml.wait_for("short", "Succeeded")
    ml.kubectl("wait", "--for=condition=Complete", "job/short", "--timeout=60s")
    agent, main = (status(pod, name)["state"]["terminated"] for name in ("memslope", "trainer"))
    assert agent["exitCode"] == 0
    assert moment(agent["finishedAt"]) - moment(main["finishedAt"]) < pod["spec"]["terminationGracePeriodSeconds"] / 2


def test_only_pods_that_asked_get_it(ml, namespaces):
    other = namespaces("other")
    other.apply(job("plain", trainer(seconds=1)), job("labelled", trainer(seconds=1), labels=INJECT))
    assert not sidecar(ml.pod("opted-out"))
    assert not sidecar(other.pod("plain"))
    assert sidecar(other.pod("labelled"))["image"] == IMAGE


def test_system_namespaces_are_left_alone(ml, cluster):
    command = ["run", "probe", "-n", "kube-system", "--image=none", "--labels=memslope.io/inject=true"]
    assert not sidecar(json.loads(cluster.kubectl(*command, "--dry-run=server", "-ojson").stdout))


def test_it_becomes_the_images_user_for_good(ml, prometheus):
    assert_sees_all(prometheus, "image-user")
    seen = ml.in_sidecar("image-user", AGENTS_STATUS)
    assert re.search(r"Uid:(\t65532){4}\nGid:(\t65532){4}\n", seen)
    assert re.search(r"CapPrm:\t0+\n", seen)


def test_it_follows_an_entry_point_that_drops_root(ml, prometheus):
    prometheus.one('memslope_process_memory_bytes{workload="entry-point",role="rank",rank="5"}')
    prometheus.one(total("entry-point", "memory_basis", basis="cgroup"))
    assert "running as the job's user 1234:4321" in ml.sidecar_log("entry-point")


def test_a_trainer_with_a_further_capability(ml, prometheus):
    assert_sees_all(prometheus, "rdma")


def test_another_users_container_has_its_name_and_limit(ml, prometheus):
    assert prometheus.value(total("several", "limit_bytes")) == 512 * MIB
    assert prometheus.value(total("several", "limit_bytes", container="proxy")) == 100 * MIB
    prometheus.one(total("several", "memory_basis", basis="cgroup"))
    prometheus.one('memslope_source_gap{workload="several",reason="refused",severity="limited"}')
    assert prometheus.query('memslope_source_gap{workload="several",severity="failing"}') == []


def test_limits_follow_a_resize(ml, cluster, prometheus):
    if int(re.match(r"\d+", json.loads(cluster.kubectl("get", "--raw", "/version").stdout)["minor"])[0]) < 33:
        pytest.skip("in-place resize needs Kubernetes 1.33")
    pod = ml.wait_for("several", "Running")["metadata"]["name"]
    sizes = {"proxy": 150, "trainer": 600}
    containers = [{"name": name, "resources": {"limits": {"memory": f"{size}Mi"}}} for name, size in sizes.items()]
    ml.kubectl("patch", "pod", pod, "--subresource=resize", "-p", json.dumps({"spec": {"containers": containers}}))
    for name, size in sizes.items():
        prometheus.one(f"{total('several', 'limit_bytes', container=name)} == {size * MIB}")


def test_pods_keep_their_qos_class(ml, prometheus):
    classes = {name: ml.pod(name)["status"]["qosClass"] for name in ("unlimited", "healthy", "guaranteed")}
    assert classes == {"unlimited": "BestEffort", "healthy": "Burstable", "guaranteed": "Guaranteed"}
    assert_sees_all(prometheus, "guaranteed")
    assert prometheus.value(total("unlimited", "limit_bytes")) > 1024 * MIB


def test_with_host_pids_it_watches_only_its_own_pod(ml, prometheus):
    assert_sees_all(prometheus, "host-pid")
    prometheus.one('count(memslope_process_memory_bytes{workload="host-pid"}) == 3')
    assert prometheus.query('memslope_container_memory_bytes{workload="host-pid",container!="trainer"}') == []


def test_pods_on_the_hosts_network_share_a_node(ml, prometheus, monitored):
    prometheus.one(total("host-network-1"))
    node = ml.pod("host-network-1")["spec"]["nodeName"]
    beside = {"hostNetwork": True, "nodeSelector": {"kubernetes.io/hostname": node}}
    ml.apply(job("host-network-2", trainer(memory="302Mi"), **beside))
    for number in 1, 2:
        for scraper in prometheus, monitored:
            labels, limit = scraper.one(total(f"host-network-{number}", "limit_bytes"))
            assert (labels["pod"], limit) == (
                ml.pod(f"host-network-{number}")["metadata"]["name"],
                (300 + number) * MIB,
            )
    ml.kubectl("delete", "job", "host-network-1", "--cascade=foreground")
    eventually(lambda: "serving http" in ml.sidecar_log("host-network-2"))
    last = 'memslope_last_sample_timestamp_seconds{workload="host-network-2"}'
    prometheus.one(f"{last} > {prometheus.value('vector(time())')}")
    assert status(ml.pod("host-network-2"), "memslope")["restartCount"] == 0


def test_no_pod_speaks_for_another(ml, either):
    labels, _ = either.one('memslope_container_leaking{workload="forger"}')
    assert (labels["namespace"], labels["pod"]) == (ml.name, ml.pod("forger")["metadata"]["name"])


def test_the_restricted_level_holds(ml, namespaces, prometheus):
    strict = namespaces("strict", **INJECT, **{"pod-security.kubernetes.io/enforce": "restricted"})
    unstated = {name: value for name, value in RESTRICTED.items() if name not in ("runAsUser", "runAsGroup")}
    groupless = {name: value for name, value in RESTRICTED.items() if name != "runAsGroup"}
    strict.apply(
        job("stated", trainer(securityContext=RESTRICTED)),
        job("unstated", trainer(securityContext=unstated, image=IMAGE)),
        job("mismatched", trainer(securityContext=RESTRICTED), trainer(name="other", securityContext=groupless)),
    )
    assert_sees_all(prometheus, "stated")
    assert_sees_all(prometheus, "unstated")
    assert prometheus.value(total("mismatched", "limit_bytes", container="other")) == 512 * MIB
    assert "cannot be read" in strict.sidecar_log("mismatched")


def test_history_survives_the_sidecars_restart(ml, prometheus):
    onset = total("restarted", "growth_onset_timestamp_seconds")
    prometheus.one(f"{total('restarted', 'leaking')} == 1")
    before = prometheus.value(onset)
    [pid] = re.findall(r"\nPid:\t(\d+)", ml.in_sidecar("restarted", AGENTS_STATUS))
    name = ml.pod("restarted")["metadata"]["name"]
    ml.kubectl("exec", name, "-c", "trainer", "--", "python", "-c", f"import os; os.kill({pid}, 9)")
    running = eventually(
        lambda: (now := status(ml.pod("restarted"), "memslope"))["restartCount"] and now["state"]["running"]
    )
    last = 'memslope_last_sample_timestamp_seconds{workload="restarted"}'
    prometheus.one(f"{last} > {moment(running['startedAt']) + 1}")
    assert prometheus.value(total("restarted", "leaking")) == 1
    assert prometheus.value(onset) == pytest.approx(before, abs=SUSTAIN / 2)
    assert "leaking" in status(ml.pod("restarted"), "memslope")["lastState"]["terminated"]["message"]


def test_kubectl_debug_attaches_to_a_running_pod(ml, tmp_path):
    pod = ml.wait_for("opted-out", "Running")["metadata"]["name"]
    (tmp_path / "user.json").write_text('{"securityContext": {"runAsUser": 0, "runAsGroup": 0}}')
    options = [f"--image={IMAGE}", "--target=trainer", "--profile=baseline", f"--custom={tmp_path}/user.json"]
    ml.kubectl("debug", pod, *options, "--container=attached", "--", "memslope", "agent", "--interval=1")
    fetch = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9847/report').read().decode())"

    def series():
        report = json.loads(ml.kubectl("exec", pod, "-c", "trainer", "--", "python", "-c", fetch).stdout)
        return [(s["scope"], s["rank"], s["limit_bytes"]) for s in report["series"] if s["container"] == "trainer"]

    eventually(lambda: {("process", 3, 512 * MIB), ("container", None, 512 * MIB)} <= set(series()))


def test_the_forecast_meets_the_oom_kill_and_the_findings_outlive_it(ml, prometheus):
    pod = ml.wait_for("leaky", "Failed")
    killed = status(pod, "trainer")["state"]["terminated"]
    assert killed["reason"] == "OOMKilled"
    [leaking] = prometheus.query(f"{total('leaky', 'leaking')}[20m]")
    [forecasts] = prometheus.query(f"{total('leaky', 'time_to_limit_seconds')}[20m]")
    flagged = next(time for time, value in leaking["values"] if value == "1")
    forecast, actual = float(dict(forecasts["values"])[flagged]), moment(killed["finishedAt"]) - flagged
    print(f"flagged {actual:.0f} s before the kill, with a forecast of {forecast:.0f} s")
    assert forecast == pytest.approx(actual, rel=0.2)
    for text in status(pod, "memslope")["state"]["terminated"]["message"], ml.sidecar_log("leaky"):
        assert re.search(
            r"container trainer, .*: leaking[^.]*\.\s+trainer.py rank 3 \(pid \d+\): host memory 2\d\d MiB", text
        )
        assert re.search(r"trainer.py \(rank 3, pid \d+\) in container trainer was (probably )?OOM-killed", text)


def test_healthy_jobs_were_never_flagged(ml, prometheus):
    prometheus.one(f"count_over_time({total('healthy', 'leaking')}[20m]) > {SUSTAIN * 2}")
    # The controller's tests have jobs of their own that leak.
    here = f'namespace=~"{HOME}.*",namespace!~"{HOME}-(restarts|careless)"'
    flagged = prometheus.query(f"max_over_time(memslope_container_leaking{{{here}}}[20m]) == 1")
    assert {series["metric"]["workload"] for series in flagged} <= {"leaky", "restarted", "forger"}


def test_no_daemon_has_had_an_internal_error(prometheus):
    errors = prometheus.query("max by (job) (max_over_time(memslope_internal_errors_total[30m]))")
    counts = {series["metric"]["job"]: series["value"][1] for series in errors}
    assert (counts["memslope-sidecar"], set(counts.values())) == ("0", {"0"})
    assert prometheus.query('max_over_time(process_resident_memory_bytes{job="memslope-sidecar"}[30m])')


def test_the_injector_is_scraped(ml, either):
    either.one('count(up{job="memslope-injector"} == 1) == 2')
    either.one('sum(memslope_injector_admissions_total{outcome="injected"}) > 10')


@pytest.mark.parametrize(
    ("container", "spec"),
    [
        ({"resources": {"claims": [{"name": "gpu"}]}}, {"resourceClaims": [{"name": "gpu", "resourceClaimName": "a"}]}),
        ({"resources": {}}, {"resources": GUARANTEED}),
        ({"securityContext": {"capabilities": {"add": ["CAP_SYS_ADMIN"]}}}, {}),
        ({"securityContext": {"privileged": True}}, {"hostPID": True, "hostNetwork": True, "hostIPC": True}),
        ({"ports": [{"name": "memslope", "containerPort": 9847}]}, {"automountServiceAccountToken": False}),
    ],
)
def test_the_api_server_accepts_unusual_pods(ml, container, spec):
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": job("odd", trainer(**container), **spec)["spec"]["template"]["spec"],
    }

    def admit(inject):
        manifest = pod | {"metadata": {"name": "odd", "labels": {"memslope.io/inject": inject}}}
        return json.loads(ml.kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(manifest)).stdout)

    with_it, without = admit("true"), admit("false")
    assert sidecar(with_it)["resources"].get("claims") == without["spec"]["containers"][0]["resources"].get("claims")
    assert with_it["status"]["qosClass"] == without["status"]["qosClass"]


def test_a_limit_range_neither_refuses_the_pod_nor_gives_the_sidecar_a_gpu(ml, namespaces):
    limited = namespaces("limited", **INJECT)
    entry = {"type": "Container", "default": {"nvidia.com/gpu": 1, "cpu": 1, "memory": "1Gi"}}
    entry |= {"min": {"cpu": "150m", "memory": "64Mi"}, "maxLimitRequestRatio": {"memory": 3}}
    limited.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": {"limits": [entry]}})
    burstable = {"spec": {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "200m"}}}]}}
    command = ["run", "a", "--image=a", f"--overrides={json.dumps(burstable)}", "--dry-run=server", "-ojson"]

    def gpus():
        spec = json.loads(limited.kubectl(*command).stdout)["spec"]
        return [c["resources"]["limits"]["nvidia.com/gpu"] for c in (*spec["containers"], *spec["initContainers"])]

    assert eventually(gpus) == ["1", "0"]


def test_a_limit_ranges_default_does_not_refuse_a_pod_with_resources_of_its_own(ml, namespaces):
    limited = namespaces("defaults", **INJECT)
    entry = {"type": "Container", "default": {"cpu": 1, "memory": "1Gi"}}
    limited.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": {"limits": [entry]}})
    whole = {"limits": {"cpu": 2, "memory": "8Gi"}, "requests": {"cpu": 2, "memory": "8Gi"}}
    full = {"spec": {"resources": whole, "containers": [{"name": "a", "image": "a", "resources": whole}]}}
    command = ["run", "a", "--image=a", f"--overrides={json.dumps(full)}", "--dry-run=server", "-ojson"]

    def asked():
        [sidecar] = json.loads(limited.kubectl(*command).stdout)["spec"]["initContainers"]
        return sidecar["resources"].get("requests")

    assert eventually(asked) == {"cpu": "0", "memory": "0"}
