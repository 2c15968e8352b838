"""Pods to inject into, and certificates to serve with."""

from datetime import UTC, datetime

import jsonpatch

from memslope.cli.options import TUNABLE
from memslope.kube.injection.patch import inject
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.webhook.certificate import make_pair

SETTINGS = SidecarSettings("registry.example/memslope:1", tunable=TUNABLE)
GPU = {"limits": {"nvidia.com/gpu": 1}}


def container(name="trainer", **fields):
    return {"name": name, "image": "trainer", **fields}


def pod(*containers, metadata=None, **spec):
    return {
        "kind": "Pod",
        "metadata": metadata or {},
        "spec": {"containers": list(containers) or [container()], **spec},
    }


def injected(original, **settings):
    patch = inject(original, SETTINGS._replace(**settings)).patch
    return jsonpatch.apply_patch(original, [addition.operation() for addition in patch])


def sidecar(patched):
    [found] = [entry for entry in patched["spec"]["initContainers"] if entry["name"] == "memslope"]
    return found


def variables(found):
    return {entry["name"]: entry.get("value") for entry in found["env"]}


def write_certificate(directory):
    """For `localhost`. Returns what a client must trust."""
    pair = make_pair("localhost", datetime.now(UTC))
    (directory / "tls.key").write_bytes(pair.key)
    (directory / "tls.crt").write_bytes(pair.certificate)
    return pair.certificate.decode()
