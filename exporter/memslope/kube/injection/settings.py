"""What the operator decides about every sidecar."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from memslope.kube.names import PORT
from memslope.units import MIB

LEAST_MEMORY = 64 * MIB


class Resources(NamedTuple):
    cpu_request: str = "10m"
    memory_request: str = "64Mi"
    cpu_limit: str = "100m"
    """Only for pods whose containers all have one."""
    memory_limit: str = "256Mi"


class SidecarSettings(NamedTuple):
    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    resources: Resources = Resources()
    port: int = PORT
    non_root: bool = False
    share_claims: bool = True
    use_toolkit: bool = True
    runtime_class: str | None = None
    """For pods that request GPUs and name none."""
    tls_secret: str | None = None
    variables: Mapping[str, str] = MappingProxyType({})
    """The agent's environment."""
    tunable: Mapping[str, Callable[[str], object]] = MappingProxyType({})
    """The agent's options that a pod may set by an annotation, each with a check that raises ValueError."""
