"""Finds a cluster and its credentials as kubectl does: in a kubeconfig, or in the pod's service account."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes import client, config

from memslope.kube.api import ApiError, KubeApi

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class KubeContext(NamedTuple):
    """A cluster's API, and the namespace to use where none is given."""

    api: KubeApi
    namespace: str


def from_pod(retry_delays: Sequence[float]) -> KubeContext:
    """The cluster and the namespace of the pod that this runs in. Raises ApiError."""
    api = KubeApi.in_cluster(retry_delays)
    with suppress(OSError):
        return KubeContext(api, _OWN_NAMESPACE.read_text().strip())
    return KubeContext(api, "default")


def from_kubeconfig(path: str | None, context: str | None, retry_delays: Sequence[float]) -> KubeContext:
    """A context of a kubeconfig or, in a pod that has none, the service account. Raises ApiError."""
    files = path or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        if path or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ApiError(f"there is no kubeconfig at {files}")
        return from_pod(retry_delays)
    configuration = client.Configuration()
    library: Any = config.kube_config
    try:
        library.load_kube_config(files, context, configuration)
        chosen = library.KubeConfigLoader(library.KubeConfigMerger(files).config, context).current_context["context"]
    except Exception as error:
        # A parser's message would quote the file, which holds keys.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is not a valid kubeconfig"
        raise ApiError(f"cannot use {files}: {cause}") from None
    return KubeContext(KubeApi(configuration, retry_delays), chosen.get("namespace") or "default")
