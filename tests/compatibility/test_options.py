"""The commands, their options and arguments, and the entry points."""

import functools
import sys
import tomllib

import click
import pytest

from tests.compatibility import adapter
from tests.compatibility.golden_files import assert_compatible, load
from tests.support.live import ROOT, memslope

COMMANDS = load("options.json")
TEXTS = [
    "0", "1", "-1", "31", "0.5", "9847", "70000", "true", "5ms", "90s", "10m", "1.5h", "40d", "512MiB", "2GB", "64Mi",
    "100m", "MiB", "%", "auto", "0,1", ":9847", "[::1]:9847", "ml", "Job/train", "NAME=value", "Name: value",
    "http://prometheus:9090", "2026-03-01T14:00Z", "no such thing!",
]  # fmt: skip
"""A type is known by what it makes of these, as its name is not public."""


def describe_command(name):
    group = adapter.root_command()
    context = click.Context(group)
    command = group if name == "memslope" else group.get_command(context, name)
    assert command, f"there is no command {name}"
    options = [param for param in command.params if isinstance(param, click.Option)]
    return {
        "options": {flag: _describe(option, context) for option in options for flag in option.opts},
        "arguments": [_describe(param, context) for param in command.params if isinstance(param, click.Argument)],
    }


def _describe(param, context):
    info = param.to_info_dict()
    described = {key: info.get(key) for key in ("envvar", "default", "is_flag", "multiple", "required", "nargs")}
    described["negations"] = dict.fromkeys(param.secondary_opts, True)
    described["choices"] = dict.fromkeys(map(str, info["type"].get("choices", ())), True)
    described["range"] = [info["type"].get("min"), info["type"].get("max")]
    described["envvar_separator"] = param.type.envvar_list_splitter
    if isinstance(described["default"], str):
        # The default image is tagged with the version.
        described["default"] = str(described["default"]).replace(_version(), "VERSION")
    converted = {} if info.get("is_flag") else {text: _convert(param, text, context) for text in TEXTS}
    described["rejects"] = " | ".join(text for text, value in converted.items() if value is None)
    # A duration as a time is relative to now.
    if not {"--since", "--until"} & set(param.opts):
        described["numbers"] = {text: value for text, value in converted.items() if isinstance(value, int | float)}
    return described


def _convert(param, text, context):
    try:
        return param.type.convert(text, param, context)
    except click.BadParameter:
        return None


@functools.cache
def _version():
    return memslope("--version").stdout.split()[-1]


@pytest.mark.parametrize("name", COMMANDS)
def test_options_and_arguments(name):
    actual, released = describe_command(name), COMMANDS[name]
    assert_compatible(actual, released)
    added = actual["options"].keys() - released["options"].keys()
    assert not [flag for flag in added if actual["options"][flag]["required"]]


def test_entry_points():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert scripts["memslope"] == "memslope.cli.main:main"
    assert scripts["kubectl-memslope"] == "memslope.cli.main:kubectl_plugin"


@pytest.mark.parametrize(
    ("function", "usage"), [("main", "Usage: memslope "), ("kubectl_plugin", "Usage: kubectl memslope ")]
)
def test_entry_point_runs(launch, function, usage):
    process = launch(sys.executable, "-c", f"from memslope.cli.main import {function}; {function}()", "-h")
    assert process.wait(60) == 0
    assert process.output().startswith(usage)


def test_importing_the_probe_starts_it(launch):
    job = "import memslope.probe, time; kept = [(bytearray(2**18), time.sleep(0.05)) for _ in range(1200)]"
    launch.run(sys.executable, "-c", job).wait_for_metrics(lambda metrics: metrics.value("source_up", source="probe"))
