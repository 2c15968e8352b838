"""`kubectl memslope --attach` on pods without a sidecar, under Pod Security and with a user's own rights.

The way from an alert to the line is in test_alerts_and_dashboards.py, which has the alerts.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.harness import IMAGE, job, plugin, trainer

LEAK = ["python", "/job/finishes.py"]
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
OTHER_USER = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"]
# As Yama does for every process, this lets only SYS_PTRACE trace it.
NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0)"
UNTRACEABLE = ["python", "-c", f"{NOT_DUMPABLE}; import runpy; runpy.run_path('/job/finishes.py', None, '__main__')"]


@pytest.fixture(scope="module")
def spaces(cluster, namespaces):
    cluster.install()
    levels = ("restricted", "baseline", "privileged")
    found = {level: namespaces(f"attach-{level}", **{"pod-security.kubernetes.io/enforce": level}) for level in levels}
    helper = trainer(name="log-proxy", securityContext=RESTRICTED)
    found["restricted"].apply(job("hardened", helper, trainer(command=LEAK, securityContext=RESTRICTED)))
    found["baseline"].apply(
        job("untraceable", trainer(command=UNTRACEABLE)), job("other-user", trainer(command=[*OTHER_USER, *LEAK]))
    )
    found["privileged"].apply(job("untraceable", trainer(command=UNTRACEABLE)))
    return found


def attach(namespace, case, *options):
    name = namespace.wait_for(case, "Running")["metadata"]["name"]
    done = plugin("-n", namespace.name, name, "--attach", "--duration=10", "-ojson", *options, check=False)
    return done, [added["securityContext"] for added in namespace.pod(case)["spec"].get("ephemeralContainers", ())]


@pytest.fixture(scope="module")
def attached(spaces):
    """All at once, as each takes a while. By level and job: the outcome, and the containers' rights."""
    cases = ("restricted", "hardened"), ("baseline", "untraceable"), ("baseline", "other-user")
    cases += (("privileged", "untraceable"),)
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(lambda case: attach(spaces[case[0]], case[1]), cases), strict=True))


def holders(done):
    assert done.returncode == 0, done.stderr
    return {(series["container"], series["holder"]) for series in json.loads(done.stdout)["series"] if series["holder"]}


def test_a_restricted_pod_needs_no_more_rights_than_it_has(attached):
    done, [context] = attached["restricted", "hardened"]
    assert (holders(done), context) == ({("trainer", "logger.history")}, RESTRICTED)


def test_a_user_that_the_pod_does_not_state_is_found_out(attached):
    done, contexts = attached["baseline", "other-user"]
    assert holders(done) == {("trainer", "logger.history")}
    assert (contexts[-1]["runAsUser"], contexts[-1]["capabilities"]) == (
        1234,
        {"drop": ["ALL"]},
    )


def test_ptrace_is_asked_for_only_after_the_node_has_refused(attached):
    done, (first, second) = attached["privileged", "untraceable"]
    assert holders(done) == {("trainer", "logger.history")}
    assert ("capabilities" in first, "SYS_PTRACE" in second["capabilities"]["add"]) == (False, True)


def test_pod_securitys_refusal_is_told_plainly(spaces, attached):
    done, contexts = attached["baseline", "untraceable"]
    assert (done.returncode, done.stdout, len(contexts)) == (2, "", 1)
    assert f"Pod Security in namespace {spaces['baseline'].name} refuses SYS_PTRACE" in done.stderr
    assert spaces["baseline"].pod("untraceable")["status"]["phase"] == "Running"


def test_a_user_without_the_right_is_told_which_it_takes(cluster, spaces, tmp_path):
    ml = spaces["restricted"]
    ml.kubectl("create", "role", "reader", "--verb=get,list", "--resource=pods")
    ml.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={ml.name}:default")
    config = json.loads(cluster.kubectl("config", "view", "--minify", "--flatten", "-ojson").stdout)
    config["users"][0]["user"] = {"token": ml.kubectl("create", "token", "default").stdout.strip()}
    (tmp_path / "config").write_text(json.dumps(config))
    reader = f"--kubeconfig={tmp_path}/config"
    assert "--image" in attach(ml, "hardened", reader)[0].stderr
    assert "the right to patch pods/ephemeralcontainers" in attach(ml, "hardened", reader, f"--image={IMAGE}")[0].stderr


def test_an_image_that_cannot_be_pulled_is_named(spaces):
    done, _ = attach(spaces["privileged"], "untraceable", "--image=localhost/no-such-image:1")
    assert done.returncode == 2
    assert "cannot start" in done.stderr
    assert "--image" in done.stderr
