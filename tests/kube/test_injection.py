import copy
import re

import pytest

from memslope.cli.agent import agent
from memslope.kube.injection.patch import Injection, MalformedPodError, inject
from tests.support.pods import GPU, SETTINGS, container, injected, pod, sidecar, variables

LOCKED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}
NO_CAPABILITIES = {"capabilities": {"drop": ["ALL"]}}
NOBODY = {"runAsUser": 65532, "runAsGroup": 65532, "runAsNonRoot": True}


def test_a_native_sidecar_that_the_job_does_not_depend_on():
    original = pod(initContainers=[container("download")], volumes=[{"name": "data", "emptyDir": {}}])
    untouched = copy.deepcopy(original)
    patched = injected(original)
    assert original == untouched
    assert patched["spec"]["containers"] == original["spec"]["containers"]
    assert [entry["name"] for entry in patched["spec"]["initContainers"]] == ["download", "memslope"]
    assert patched["spec"]["volumes"][0] == original["spec"]["volumes"][0]
    assert patched["spec"]["shareProcessNamespace"] is True
    assert patched["metadata"] == {"labels": {"memslope.io/sidecar": "true"}}
    added = sidecar(patched)
    assert (added["restartPolicy"], added["image"]) == ("Always", SETTINGS.image)
    assert added["ports"] == [{"name": "memslope", "containerPort": 9847}]
    assert not [key for key in added if key.endswith("Probe") or key == "lifecycle"]


def test_the_agent_takes_what_it_is_given(monkeypatch):
    owner = {"ownerReferences": [{"kind": "Spark", "name": "etl", "controller": True}]}
    added = sidecar(
        injected(pod(container(resources=GPU), metadata=owner, hostPID=True, hostNetwork=True), tls_secret="t")
    )
    for name, value in variables(added).items():
        monkeypatch.setenv(name, value)
    # Without --sidecar, which would wait for a signal after an error.
    taken = agent.make_context("agent", added["args"][2:]).params
    assert (taken["owner"], taken["gpu_access"], taken["container"]) == (("Spark", "etl"), "toolkit", "trainer")
    assert (taken["host_pid"], taken["host_network"], taken["tls_key"]) == (True, True, "/memslope/tls/tls.key")


@pytest.mark.parametrize("original", [pod(), pod(hostNetwork=True), pod(container(resources=GPU), hostPID=True)])
def test_twice_changes_nothing(original):
    assert inject(injected(original, pull_secrets=("a",)), SETTINGS._replace(image="newer")) == Injection()


def test_a_restart_policy_that_another_webhook_dropped_is_put_back():
    patched = injected(pod(initContainers=[container("download")]))
    damaged = copy.deepcopy(patched)
    del sidecar(damaged)["restartPolicy"]
    assert injected(damaged) == patched


def test_null_stands_for_absent():
    nulls = pod(container(resources=None, securityContext=None), initContainers=None, volumes=None) | {"metadata": None}
    assert sidecar(injected(nulls)) == sidecar(injected(pod()))


@pytest.mark.parametrize("value", ["false", "disabled", False])
def test_any_label_but_true_opts_out(value):
    assert inject(pod(metadata={"labels": {"memslope.io/inject": value}}), SETTINGS) == Injection()


@pytest.mark.parametrize(
    ("original", "cause"),
    [
        (pod(os={"name": "windows"}), "Windows"),
        (pod(nodeSelector={"kubernetes.io/os": "windows"}), "Windows"),
        (pod(metadata={"annotations": {"kubernetes.io/config.mirror": "1"}}), "static pod"),
        (pod(shareProcessNamespace=False), "shareProcessNamespace"),
        (pod(volumes=[{"name": "memslope-state"}]), "volume named memslope-state"),
        (pod(container(ports=[{"containerPort": 9847}]), hostNetwork=True), "port 9847"),
    ],
)
def test_a_pod_that_it_could_break_is_left_out(original, cause):
    injection = inject(original, SETTINGS)
    assert injection.patch == ()
    assert cause in injection.skip_reason
    assert re.fullmatch(r"[a-z][a-z0-9-]{1,20}", injection.skip_code)


def test_the_pods_own_label_overrides_its_unshared_namespace():
    original = pod(metadata={"labels": {"memslope.io/inject": "true"}}, shareProcessNamespace=False)
    assert injected(original)["spec"]["shareProcessNamespace"] is True


@pytest.mark.parametrize(
    "broken", [{}, {"spec": {"containers": 3}}, pod({"image": "x"}), pod(container(resources=[1]))]
)
def test_a_malformed_pod(broken):
    with pytest.raises(MalformedPodError, match="not a valid pod"):
        inject(broken, SETTINGS)


def test_host_namespaces():
    patched = injected(pod(hostPID=True, hostNetwork=True))
    assert "shareProcessNamespace" not in patched["spec"]
    assert "ports" not in sidecar(patched)
    assert patched["metadata"]["annotations"] == {"memslope.io/port": "9847"}


def test_the_jobs_port_stays_the_jobs():
    added = sidecar(injected(pod(container(ports=[{"containerPort": 9847}, {"containerPort": 9848}]))))
    assert added["ports"][0]["containerPort"] == 9849
    assert "--listen=:9849" in added["args"]


def test_pull_secrets_are_added_once():
    patched = injected(pod(imagePullSecrets=[{"name": "own"}, {"name": "a"}]), pull_secrets=("a", "b"))
    assert [secret["name"] for secret in patched["spec"]["imagePullSecrets"]] == ["own", "a", "b"]


@pytest.mark.parametrize(
    ("of_pod", "of_trainer", "non_root", "expected"),
    [
        ({}, {}, False, {"runAsUser": 0}),
        ({}, {"privileged": True, "procMount": "Unmasked"}, False, {"runAsUser": 0}),
        ({}, NO_CAPABILITIES, False, {"runAsUser": 0, **NO_CAPABILITIES}),
        (
            {"runAsUser": 0},
            {"capabilities": {"add": ["IPC_LOCK", "CAP_SYS_ADMIN"], "drop": ["CAP_NET_RAW"]}},
            False,
            {"capabilities": {"add": ["IPC_LOCK"], "drop": ["CAP_NET_RAW"]}},
        ),
        ({"runAsUser": 1000}, {"capabilities": {"add": ["IPC_LOCK"]}}, False, NO_CAPABILITIES),
        (
            {"runAsUser": 0},
            {"runAsUser": 7, "runAsGroup": 8},
            False,
            {"runAsUser": 7, "runAsGroup": 8, **NO_CAPABILITIES},
        ),
        ({"runAsNonRoot": True}, {}, False, NO_CAPABILITIES),
        ({}, {"runAsNonRoot": True}, False, {"runAsNonRoot": True, **NO_CAPABILITIES}),
        ({"runAsNonRoot": True}, {"runAsNonRoot": False}, False, {"runAsNonRoot": False, "runAsUser": 0}),
        ({}, {}, True, {"runAsNonRoot": True, **NO_CAPABILITIES}),
        ({"runAsUser": 0, "runAsGroup": 0}, {"capabilities": {"add": ["IPC_LOCK"]}}, True, NOBODY | NO_CAPABILITIES),
        ({"runAsUser": 1000}, {}, True, {"runAsNonRoot": True, **NO_CAPABILITIES}),
    ],
)
def test_identity(of_pod, of_trainer, non_root, expected):
    patched = injected(pod(container(securityContext=of_trainer), securityContext=of_pod), non_root=non_root)
    assert sidecar(patched)["securityContext"] == expected | LOCKED


def test_confinement_is_the_trainers():
    stated = {"seLinuxOptions": {"level": "s0:c1"}, "appArmorProfile": {"type": "Unconfined"}}
    annotations = {"container.apparmor.security.beta.kubernetes.io/trainer": "unconfined"}
    of_pod = {"seccompProfile": {"type": "Localhost", "localhostProfile": "p"}}
    patched = injected(
        pod(container(securityContext=stated), metadata={"annotations": annotations}, securityContext=of_pod)
    )
    assert sidecar(patched)["securityContext"] == stated | {"runAsUser": 0} | LOCKED
    assert patched["metadata"]["annotations"]["container.apparmor.security.beta.kubernetes.io/memslope"] == "unconfined"


def sized(name, memory):
    return container(name, resources={"limits": {"memory": memory}})


@pytest.mark.parametrize(
    ("containers", "annotations", "watched"),
    [
        ([container("a"), container("b")], {}, "a"),
        ([sized("a", "900M"), sized("b", "1Gi")], {}, "b"),
        ([container("a"), sized("b", "100Mi")], {}, "a"),
        ([container("a"), sized("b", "600Mi")], {}, "b"),
        ([sized("istio-proxy", "1Gi"), container("b")], {}, "b"),
        ([sized("a", "8Gi"), container("b", resources=GPU)], {}, "b"),
        ([container("a"), container("b")], {"kubectl.kubernetes.io/default-container": "b"}, "b"),
        ([container("a", resources=GPU), container("b")], {"memslope.io/container": "b"}, "b"),
    ],
)
def test_which_container_is_the_trainer(containers, annotations, watched):
    added = sidecar(injected(pod(*containers, metadata={"annotations": annotations})))
    assert variables(added)["MEMSLOPE_CONTAINER"] == watched


def test_root_is_given_up_when_another_webhook_forbids_it():
    hardened = injected(pod())
    hardened["spec"]["securityContext"] = {"runAsNonRoot": True}
    assert sidecar(injected(hardened))["securityContext"] == {"runAsNonRoot": True} | NO_CAPABILITIES | LOCKED


def test_annotations_tune_the_agent_and_bad_ones_are_left_out():
    annotations = {"sustain": "2m", "expect-growth": "20Gi", "interval": "soon", "container": "gone"}
    original = pod(metadata={"annotations": {f"memslope.io/{name}": value for name, value in annotations.items()}})
    defaults = {"MEMSLOPE_SUSTAIN": "10m", "MEMSLOPE_INTERVAL": "5s"}
    found = variables(sidecar(injected(original, variables=defaults)))
    assert [found[f"MEMSLOPE_{name}"] for name in ("SUSTAIN", "EXPECT_GROWTH", "INTERVAL")] == ["2m", "20Gi", "5s"]
    unknown, bad = inject(original, SETTINGS).warnings
    assert "names no container" in unknown
    assert "memslope.io/interval is ignored: 'soon' is not a duration" in bad


def test_what_a_pod_declares_reaches_the_agent_and_not_as_arguments(monkeypatch):
    """A sidecar of an older image would refuse an argument that it does not know."""
    annotations = {"memslope.io/warmup": "30m", "memslope.io/deadline": "1h30m"}
    spec = {"activeDeadlineSeconds": 7200, "resources": {"limits": {"memory": "1.5Gi"}}}
    added = sidecar(injected(pod(metadata={"annotations": annotations}, **spec)))
    assert added["args"] == sidecar(injected(pod()))["args"]
    for name, value in variables(added).items():
        monkeypatch.setenv(name, value)
    expected = {"warmup": 1800, "deadline": 5400, "active_deadline": 7200, "shared_limit": 3 * 2**29}
    assert agent.make_context("agent", added["args"][2:]).params.items() >= expected.items()


@pytest.mark.parametrize("option", ["warmup", "deadline"])
@pytest.mark.parametrize("value", ["", "soon", "-5m", "nan", "400d", "$(HOME)", "2026-03-01T14:00Z", True])
def test_a_bad_time_is_ignored_with_a_warning(option, value):
    original = pod(metadata={"annotations": {f"memslope.io/{option}": value}})
    assert sidecar(injected(original)) == sidecar(injected(pod()))
    [warning] = inject(original, SETTINGS).warnings
    assert warning.startswith(f"memslope.io/{option} is ignored: ")


SMALL = {"cpu": "10m", "memory": "64Mi"}
MOST = {"cpu": "100m", "memory": "96Mi"}
WHOLE = {"limits": {"cpu": 1, "memory": "1Gi"}}


@pytest.mark.parametrize(
    ("resources", "spec", "expected"),
    [
        ({}, {}, None),
        (GPU, {}, None),
        ({"requests": {"cpu": "0"}}, {}, None),
        ({"requests": {"cpu": 1}}, {}, {"requests": SMALL, "limits": {"memory": "96Mi"}}),
        (WHOLE, {}, {"requests": MOST, "limits": MOST}),
        (WHOLE | {"requests": {"cpu": "1000m", "memory": "1024Mi"}}, {}, {"requests": MOST, "limits": MOST}),
        (WHOLE | {"requests": {"cpu": 0.5}}, {}, {"requests": SMALL, "limits": MOST}),
        (WHOLE, {"initContainers": [container("init")]}, {"requests": SMALL, "limits": {"memory": "96Mi"}}),
        (WHOLE, {"resources": WHOLE}, None),
    ],
)
def test_the_qos_class_is_kept(resources, spec, expected):
    assert sidecar(injected(pod(container(resources=resources), **spec))).get("resources") == expected


BURSTABLE = WHOLE | {"requests": {"cpu": 0.5}}


def within(resources, **entry):
    injection = inject(pod(container(resources=resources)), SETTINGS, [{"type": "Container"} | entry])
    return (
        injection.skip_reason or next(a.value[0] for a in injection.patch if a.path[1] == "initContainers")["resources"]
    )


def test_limit_ranges_are_met():
    assert within(BURSTABLE, min={"cpu": "0.2", "memory": "80Mi"}) == {
        "requests": {"cpu": "200m", "memory": "80Mi"},
        "limits": {"cpu": "200m", "memory": "96Mi"},
    }
    assert within(BURSTABLE, maxLimitRequestRatio={"cpu": 3, "memory": 1.2})["requests"] == {
        "cpu": "34m",
        "memory": "80Mi",
    }
    assert (
        list(within(WHOLE, min={"cpu": 1}, max={"memory": "80M"}).values())
        == [{"cpu": "1000m", "memory": "80000000"}] * 2
    )
    assert "too little memory" in within(WHOLE, max={"memory": "32Mi"})
    assert "memory maximum of 1080Mi" in within(WHOLE, type="Pod", max={"memory": "1080Mi"})


def test_a_limit_ranges_default_does_not_overfill_a_pod_with_resources_of_its_own():
    def given(**entry):
        own = {"limits": {"memory": "8Gi"}}
        injection = inject(pod(container(resources=own), resources=own), SETTINGS, [{"type": "Container"} | entry])
        return injection.skip_reason or next(a.value[0] for a in injection.patch if a.path[1] == "initContainers")

    asked = given(default={"memory": "1Gi"})["resources"]
    assert asked == {"requests": {"memory": "0Mi"}, "limits": {"memory": "96Mi"}}
    assert "more memory than the pod has left" in given(default={"memory": "1Gi"}, min={"memory": "10Mi"})


def test_a_limit_range_gives_it_no_gpu():
    one = GPU["limits"]
    assert within(GPU, default=one) == {"requests": {"nvidia.com/gpu": "0"}, "limits": {"nvidia.com/gpu": "0"}}
    assert "would give it nvidia.com/gpu" in within(GPU, default=one, min=one)


def test_limits_of_all_lasting_containers_are_mounted():
    inits = [container("download"), container("proxy", restartPolicy="Always")]
    volume = injected(pod(container("a"), container("b"), initContainers=inits))["spec"]["volumes"][0]
    limits = [item["path"] for item in volume["downwardAPI"]["items"] if "resourceFieldRef" in item]
    assert limits == ["limits/a", "limits/b", "limits/proxy"]


CLAIM = {"claims": [{"name": "gpu"}]}


@pytest.mark.parametrize(
    ("resources", "settings", "access", "claims"),
    [
        ({}, {}, "none", None),
        ({"limits": {"nvidia.com/gpu": 0}}, {}, "none", None),
        ({"limits": {"nvidia.com/hostdev": 1, "amd.com/gpu": 1}}, {}, "none", None),
        (GPU, {}, "toolkit", None),
        ({"limits": {"nvidia.com/mig-1g.10gb": "1"}}, {}, "toolkit", None),
        (GPU, {"use_toolkit": False}, "node", None),
        (CLAIM | GPU, {"use_toolkit": False}, "node", None),
        (CLAIM, {}, "claim", CLAIM["claims"]),
        (CLAIM | GPU, {}, "toolkit", CLAIM["claims"]),
        (CLAIM, {"share_claims": False}, "node", None),
    ],
)
def test_gpu_access_never_takes_a_gpu(resources, settings, access, claims):
    patched = injected(pod(container(resources=resources)), runtime_class="nvidia", **settings)
    found = variables(sidecar(patched))
    assert found["MEMSLOPE_GPU_ACCESS"] == access
    assert sidecar(patched).get("resources") == (claims and {"claims": claims})
    toolkit = found.get("NVIDIA_VISIBLE_DEVICES"), found.get("NVIDIA_DRIVER_CAPABILITIES")
    expected = ("all", "utility", "nvidia") if access == "toolkit" else (None, None, None)
    assert (*toolkit, patched["spec"].get("runtimeClassName")) == expected


def test_each_claim_is_named_once_and_a_runtime_class_is_kept():
    part = {"name": "other", "request": "left"}
    first = container("a", resources={"claims": [{"name": "gpu", "request": "one"}, part]} | GPU)
    patched = injected(
        pod(first, container("b", resources=CLAIM), container("c", resources=CLAIM), runtimeClassName="kata"),
        runtime_class="nvidia",
    )
    assert sidecar(patched)["resources"]["claims"] == [part, {"name": "gpu"}]
    assert patched["spec"]["runtimeClassName"] == "kata"


PROBE = {"annotations": {"memslope.io/probe": "true"}}


@pytest.mark.parametrize(
    ("stated", "path"), [({"value": "/app:$(LIB)"}, ":/app:$(LIB)"), ({"value": ""}, ""), ({}, "")]
)
def test_the_probe_goes_before_a_python_path_that_the_pod_states(stated, path):
    sizes = {"limits": {"cpu": "1", "memory": "1Gi"}, "claims": [{"name": "gpu"}]}
    trainer = container(env=[{"name": "LIB", "value": "/lib"}, {"name": "PYTHONPATH", **stated}], resources=sizes)
    patched = injected(pod(container("proxy"), trainer, metadata=PROBE))
    (proxy, trainer), (installer, agent_container) = patched["spec"]["containers"], patched["spec"]["initContainers"]
    assert (proxy, variables(trainer)["PYTHONPATH"]) == (container("proxy"), f"/memslope/probe/boot{path}")
    assert trainer["volumeMounts"] == [{"name": "memslope-probe", "mountPath": "/memslope/probe", "readOnly": True}]
    assert installer["securityContext"] == agent_container["securityContext"]
    assert installer["resources"] | {"claims": [{"name": "gpu"}]} == agent_container["resources"]
    assert ("restartPolicy" in installer, inject(patched, SETTINGS).patch) == (False, ())


@pytest.mark.parametrize(
    "env", [[], [{"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}]]
)
def test_the_probe_never_replaces_a_python_path_that_cannot_be_seen(env):
    original = pod(container(env=env), metadata=PROBE)
    patched = injected(original)
    assert patched["spec"]["containers"] == original["spec"]["containers"]
    assert "state the image's own PYTHONPATH" in inject(original, SETTINGS).warnings[0]
    assert variables(sidecar(patched))["MEMSLOPE_EXPECT_PROBE"] == "1"
