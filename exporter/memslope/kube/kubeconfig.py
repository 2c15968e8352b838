"""A cluster as kubectl would find it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes import client, config

from memslope.kube.api import Api, ApiError

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Connection(NamedTuple):
    api: Api
    namespace: str
    """The context's, or the pod's."""


def from_pod(waits: Sequence[float]) -> Connection:
    """Raises ApiError."""
    api = Api.in_cluster(waits)
    with suppress(OSError):
        return Connection(api, _OWN_NAMESPACE.read_text().strip())
    return Connection(api, "default")


def from_kubeconfig(path: str | None, context: str | None, waits: Sequence[float]) -> Connection:
    """In a pod that has no kubeconfig, its service account serves. Raises ApiError."""
    files = path or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        if path or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ApiError(f"there is no kubeconfig at {files}")
        return from_pod(waits)
    configuration = client.Configuration()
    library: Any = config.kube_config
    try:
        library.load_kube_config(files, context, configuration)
        merged = library.KubeConfigMerger(files).config
        namespace = library.KubeConfigLoader(merged, context).current_context["context"].get("namespace")
    except Exception as error:
        # A parser's message would quote the file, which holds keys.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is not a valid kubeconfig"
        raise ApiError(f"cannot use {files}: {cause}") from None
    return Connection(Api(configuration, waits), namespace or "default")
