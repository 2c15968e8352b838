"""The settings that the cluster's administrator chooses for every sidecar."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from memslope.kube.names import PORT
from memslope.units import MIB

MIN_MEMORY = 64 * MIB  # Under a lower limit the agent could be OOM-killed, which can fail its job.


class Resources(NamedTuple):
    """The sidecar's requests and limits, before they are fitted to a pod."""

    cpu_request: str = "10m"
    memory_request: str = "64Mi"
    cpu_limit: str = "100m"  # Only for pods whose containers all have one.
    memory_limit: str = "256Mi"


class SidecarSettings(NamedTuple):
    """The options of `inject` and `injector` that shape the sidecar."""

    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    resources: Resources = Resources()
    port: int = PORT
    non_root: bool = False
    share_claims: bool = True  # Reach GPUs through the pod's DRA claims.
    use_toolkit: bool = True  # Reach GPUs through the container toolkit's variables.
    runtime_class: str | None = None  # For pods that request GPUs and name none.
    tls_secret: str | None = None
    variables: Mapping[str, str] = MappingProxyType({})  # The agent's environment.
    # The agent's options that a pod may set by an annotation, each with a check that raises ValueError.
    tunable: Mapping[str, Callable[[str], object]] = MappingProxyType({})
