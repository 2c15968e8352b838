"""The sidecar's options, for `inject` and `injector`. They are checked here: a bad one would get pods refused."""

import re
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from memslope import __version__
from memslope.cli.options import TUNABLE, Command, option, together
from memslope.kube.injection.resources import MAX_SIZED_MEMORY, MIN_MEMORY, Resources
from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.names import PORT, env_var_for
from memslope.kube.pods import quantity
from memslope.text import KUBERNETES_NAME

DEFAULT_IMAGE = f"memslope:{__version__}"
_DEFAULTS = Resources()
_MEMORY_LIMIT = "For all but BestEffort pods. Unless this is set, a sidecar gets what it needs, up to the default."


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    """An option type for text that matches a pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return check


def _validated(check: Callable[[str], object]) -> Callable[[str], str]:
    """An option type that checks a value and keeps it as text, for the pod's spec."""

    def keep(text: str) -> str:
        check(text)
        return text.strip()

    return keep


object_name = _matching(KUBERNETES_NAME.pattern, "the name of a Kubernetes object")
_image = _matching(r"[a-zA-Z0-9\[][\w.:/@\[\]-]*\w", "an image, such as registry.example/memslope:1.0")
_variable = _matching(r"[A-Za-z_]\w*=.*", "NAME=VALUE")


def _none_unless_given(context: click.Context, parameter: click.Parameter, value: str) -> str | None:
    return None if context.get_parameter_source(parameter.name or "") is ParameterSource.DEFAULT else value


def sidecar_options() -> Callable[[Command], Command]:
    def quantity_option(flag: str, default: str, text: str, **settings: Any) -> Callable[[Command], Command]:
        return option(flag, type=_validated(quantity), default=default, metavar="QUANTITY", help=text, **settings)

    def agent_option(name: str, metavar: str) -> Callable[[Command], Command]:
        return option(f"--{name}", type=_validated(TUNABLE[name]), metavar=metavar, help=f"The agent's --{name}.")

    policies = click.Choice(["IfNotPresent", "Always", "Never"])
    route_help = "How it reaches GPUs: by a shared claim or else the toolkit's variables, by a claim only, or not."
    return together(
        option("--image", type=_image, default=DEFAULT_IMAGE, metavar="IMAGE", help="The sidecar's image."),
        option("--pull-policy", type=policies, default="IfNotPresent"),
        option("--pull-secret", type=object_name, multiple=True, metavar="NAME", help="A Secret to pull it with."),
        agent_option("interval", "DURATION"),
        agent_option("sustain", "DURATION"),
        option("--env", type=_variable, multiple=True, metavar="NAME=VALUE", help="A variable for the agent."),
        option("--sidecar-port", type=click.IntRange(1024, 65000), default=PORT, metavar="PORT"),
        option("--non-root", is_flag=True, help="Never start as root, at the cost of ranks and totals of root jobs."),
        option("--gpu-route", type=click.Choice(["auto", "claim", "none"]), default="auto", help=route_help),
        option("--runtime-class", type=object_name, metavar="NAME", help="For GPU pods that name no RuntimeClass."),
        option("--tls-secret", type=object_name, metavar="NAME", help="Serve /metrics with this Secret's certificate."),
        quantity_option("--cpu-request", _DEFAULTS.cpu_request, "For Burstable pods."),
        quantity_option("--memory-request", _DEFAULTS.memory_request, "For Burstable pods."),
        quantity_option("--cpu-limit", _DEFAULTS.cpu_limit, "For pods whose containers all have one."),
        quantity_option("--memory-limit", MAX_SIZED_MEMORY, _MEMORY_LIMIT, callback=_none_unless_given),
    )


def sidecar_settings(values: dict[str, Any]) -> SidecarSettings:
    """The settings for the values of `sidecar_options`, checked against each other."""
    resources = Resources(**{name: values[name] for name in Resources._fields})
    limits = {"cpu": resources.cpu_limit, "memory": resources.memory_limit or MAX_SIZED_MEMORY}
    if quantity(limits["memory"]) < MIN_MEMORY:
        raise click.UsageError("--memory-limit is under 64Mi. An agent that is OOM-killed can fail its job")
    for kind in "cpu", "memory":
        if not 0 < quantity(values[f"{kind}_request"]) <= quantity(limits[kind]):
            raise click.UsageError(f"--{kind}-request must be above zero and at most --{kind}-limit")
    variables = {env_var_for(name): values[name] for name in ("interval", "sustain") if values[name]}
    return SidecarSettings(
        image=values["image"],
        pull_policy=values["pull_policy"],
        pull_secrets=tuple(dict.fromkeys(values["pull_secret"])),
        resources=resources,
        port=values["sidecar_port"],
        non_root=values["non_root"],
        share_claims=values["gpu_route"] != "none",
        use_toolkit=values["gpu_route"] == "auto",
        runtime_class=values["runtime_class"],
        tls_secret=values["tls_secret"],
        variables=variables | dict(entry.split("=", 1) for entry in values["env"]),
        tunable=TUNABLE,
    )
