"""Gives a pod the Python probe: an init container copies it to a volume on the watched container's PYTHONPATH.

Admission cannot see the image, and a variable in the pod's `env` replaces the image's. So unless the pod states
PYTHONPATH, a prefix before the container's command extends it at run time. The only program that is known to be in
the image is the command's own, so the prefix is that same shell or Python.
"""

import re
from typing import Any

from memslope.kube.names import NO_TOKEN_VOLUME, SIDECAR
from memslope.kube.pods import Json, all_containers, dig

NAME = f"{SIDECAR}-probe"  # Of the volume, and of the init container that fills it.
_DIRECTORY, _IN_IMAGE = "/memslope/probe", "/opt/memslope/probe"
_BOOT = f"{_DIRECTORY}/boot"
VOLUME = {"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
MOUNT = {"name": NAME, "mountPath": _DIRECTORY, "readOnly": True}
_ATTACH_ADVICE = "Or use kubectl memslope POD --attach."
_STATE_ADVICE = f"State the image's own PYTHONPATH in env. {_ATTACH_ADVICE}"
PROBE_PATH_ADVICE = f"Start the command with sh -c or python, or state the image's own PYTHONPATH. {_ATTACH_ADVICE}"

# Neither script may have `$$` or `$(`, which the kubelet expands, nor leave an empty entry, the working directory.
_SHELL_SCRIPT = f'export PYTHONPATH="{_BOOT}${{PYTHONPATH:+:$PYTHONPATH}}"; exec "$0" "$@"'
# Valid from Python 2.6 on. It imports only built-in modules, which no file can shadow, so it has no os.execvp.
# The environment comes from /proc because Python adds LC_CTYPE to its own, which would turn the job's UTF-8 mode off.
_PYTHON_SCRIPT = f"""\
import posix, sys
try:
    with open('/proc/self/environ', 'rb') as f:
        env = dict(e.split(b'=', 1) for e in f.read().split(b'\\0') if e.find(b'=') > 0)
except IOError:
    env = dict(posix.environ)
env[b'PYTHONPATH'] = b':'.join(filter(None, [b'{_BOOT}', env.get(b'PYTHONPATH')]))
argv = sys.argv[1:]
path = [] if '/' in argv[0] else env.get(b'PATH', b'').split(b':')
for program in [(d or b'.') + b'/' + argv[0].encode() for d in path] or argv[:1]:
    try:
        posix.execve(program, argv, env)
    except OSError:
        pass
posix.execve(sys.executable, [sys.executable] + argv[1:], env)
"""
# The arguments that make a program the prefix. --posix and -S keep BASH_ENV and sitecustomize from running twice.
_PREFIX_ARGUMENTS = {
    r"sh|ash|dash": ["-c", _SHELL_SCRIPT],
    # An exported SHELLOPTS would pass the option on. BusyBox, which may be named bash, has no such option.
    r"bash": ["--posix", "-c", f'[ -z "${{BASH_VERSION-}}" ] || set +o posix; {_SHELL_SCRIPT}'],
    r"python(3(\.\d+t?)?)?": ["-S", "-c", _PYTHON_SCRIPT],
}
_READS_PATH = re.compile(r"\$\{?PYTHONPATH\b")
_READS_PATH_IF_SET = re.compile(r"\$\{PYTHONPATH:?\+[^}]*\}")


def skip_reason(spec: Json, watched: Json, *, command_is_final: bool) -> str | None:
    """Why the watched container cannot have the probe, if so."""
    name = watched["name"]
    if NAME in {entry["name"] for entry in (*all_containers(spec), *(spec.get("volumes") or ()))}:
        return f"the name {NAME} is taken"
    if watched not in spec["containers"]:
        return f"{name} is an init container"
    if any(mount["mountPath"].rstrip("/") in (_DIRECTORY, "/memslope") for mount in watched.get("volumeMounts") or ()):
        return f"{name} has a volume at {_DIRECTORY} or above it"
    if stated_python_path(watched):
        return None
    if not command_prefix(watched):
        return f"{name} has no command that is a shell or Python. {PROBE_PATH_ADVICE}"
    if not command_is_final:
        return f"its operator may rewrite the command of {name}. Use the webhook. {_STATE_ADVICE}"
    if _counts_on_unset_path(watched):
        return f"the command of {name} reads $PYTHONPATH, and may count on its being unset. {_STATE_ADVICE}"
    return None


def _counts_on_unset_path(watched: Json) -> bool:
    """Once the variable is set, `${PYTHONPATH:-/app}` loses /app, and `$PYTHONPATH:/app` the working directory."""
    words = *watched["command"], *(watched.get("args") or ())
    return any(_READS_PATH.search(_READS_PATH_IF_SET.sub("", str(word))) for word in words)


def stated_python_path(watched: Json) -> tuple[int, str] | None:
    """If the container's `env` has a literal PYTHONPATH: its position, and its value with the probe in front."""
    env = watched.get("env") or ()
    position = max((i for i, entry in enumerate(env) if entry["name"] == "PYTHONPATH"), default=None)
    if position is None or env[position].get("valueFrom"):
        return None
    # An empty entry would mean the working directory.
    return position, ":".join(filter(None, [_BOOT, env[position].get("value")]))


def command_prefix(watched: Json) -> list[str]:
    """The words that put the probe on PYTHONPATH and exec the command after them. Empty if its program cannot."""
    program = str((watched.get("command") or [""])[0])
    for pattern, arguments in _PREFIX_ARGUMENTS.items():
        if re.fullmatch(pattern, program.rpartition("/")[2]):
            return [program, *arguments]
    return []


def installer(sidecar: Json) -> dict[str, Any]:
    """The init container that copies the probe. The sidecar cannot, as nothing makes the job wait for it."""
    # With the sidecar's resources and identity, it changes neither the pod's requests nor its QoS class.
    container = {"name": NAME, **{key: sidecar[key] for key in ("image", "imagePullPolicy", "securityContext")}}
    container["command"] = ["sh", "-c", f"cp -R {_IN_IMAGE}/* {_DIRECTORY} || true"]
    no_token = [mount for mount in sidecar["volumeMounts"] if mount["name"] == NO_TOKEN_VOLUME]
    container["volumeMounts"] = [{"name": NAME, "mountPath": _DIRECTORY}, *no_token]
    if resources := {kind: entries for kind, entries in dig(sidecar, "resources").items() if kind != "claims"}:
        container["resources"] = resources
    return container
