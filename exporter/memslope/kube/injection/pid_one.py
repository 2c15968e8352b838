"""Finds the signs that a pod relies on its containers' own PID 1.

The sidecar needs a shared process namespace. There PID 1 is the pod's pause process, and a signal that ends it makes
the kernel kill every container. Admission cannot see images, so this knows only what the pod's own JSON shows.
"""

import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from typing import NamedTuple

from memslope.kube.pods import Json, all_containers, dig, long_running_containers


class Reliance(NamedTuple):
    code: str  # For a label's value.
    evidence: str  # A clause, for the pod's owner.


_BY_LABEL = {
    # Its controller runs `kill 15 1` in `wait` once `main` has ended. Annotations can name another command, but
    # none that finds a container's own process is in every release and image.
    "workflows.argoproj.io/workflow": Reliance("argo", "Argo Workflows signals PID 1 to end a step"),
    "notebook-name": Reliance("pid-1", "Kubeflow's notebook images run s6-overlay, which must be PID 1"),
}
_INIT_SYSTEM = re.compile(r"/init|(/usr)?/sbin/init|((/usr)?/(lib/systemd|bin)/)?systemd")
_PROC_FILES = re.compile(r"(?<![\w.}/])/proc/1(?![\w.$*?\[{-])")
_PYTHON_KILL = re.compile(r"\bos\.kill\( ?1 ?,")
_COMMENT = re.compile(r"(?<!\S)#.*")
_COMMAND_END = re.compile(r"[;&|()`\n]")
_BEFORE_PROGRAM = re.compile(
    r"if|then|elif|else|while|until|do|[!{]|-.*|\w+=.*|\d+s?|pipefail"
    r"|(.*/)?(sudo|exec|eval|trap|command|env|nohup|timeout|busybox|tini|dumb-init|(ba|da|a|z)?sh)"
)
_PID_OPTIONS = {"pkill": ("-P", "--parent"), "pgrep": ("-P", "--parent"), "ps": ("-p", "--pid", "--ppid")}
_PROGRAM_NAMES = re.compile(rf"\b(kill|{'|'.join(_PID_OPTIONS)})\b")


def find_reliance(pod: Json) -> Reliance | None:
    """How sharing the process namespace would break a pod. None also if it has no PID 1 of its own to lose."""
    spec, labels = pod["spec"], dig(pod, "metadata", "labels")
    if spec.get("hostPID") or spec.get("shareProcessNamespace"):
        return None
    if by_label := next((reliance for label, reliance in _BY_LABEL.items() if label in labels), None):
        return by_label
    for container in long_running_containers(spec):
        if _runs_init_system(container):
            return Reliance("pid-1", f"{container['name']} runs an init system, which must be PID 1")
    for container in all_containers(spec):
        if part := next((part for part, script in _scripts(container) if _uses_pid_one(script)), None):
            return Reliance("pid-1", f"the {part} of {container['name']} uses PID 1")
    return None


def _runs_init_system(container: Json) -> bool:
    """Whether it starts systemd or s6-overlay, or has a setting of the latter's."""
    if any(entry["name"].startswith("S6_") for entry in container.get("env") or ()):
        return True
    script = _main_script(container)
    # The options of the image's own entry point may be followed by any path.
    if script.startswith("--") or not _INIT_SYSTEM.search(script):
        return False
    commands = _commands(script)
    return any(_INIT_SYSTEM.fullmatch(program) and "--user" not in arguments for program, *arguments in commands)


def _main_script(container: Json) -> str:
    return " ".join(map(str, [*(container.get("command") or ()), *(container.get("args") or ())]))


def _scripts(container: Json) -> Iterator[tuple[str, str]]:
    """The name and the text of each part of a container that may be run."""
    yield "command", _main_script(container)
    handlers = {f"{name} hook": dig(container, "lifecycle", name) for name in ("postStart", "preStop")}
    handlers |= {name: dig(container, name) for name in ("startupProbe", "livenessProbe", "readinessProbe")}
    for name, handler in handlers.items():
        yield name, " ".join(map(str, dig(handler, "exec").get("command") or ()))
    # A variable may name a log file in /proc/1/fd, or hold a script.
    for entry in container.get("env") or ():
        yield "env", str(entry.get("value") or "")


def _uses_pid_one(script: str) -> bool:
    code = _COMMENT.sub("", script)
    # Splitting a long script is slow, and the API server is waiting.
    if not _PROGRAM_NAMES.search(code) and "/proc/1" not in code:
        return False
    return bool(_PROC_FILES.search(code) or _PYTHON_KILL.search(code)) or any(map(_names_pid_one, _commands(script)))


def _commands(script: str) -> Iterator[list[str]]:
    """A shell script's commands, roughly: each is a program and its arguments, without quotes."""
    code = _COMMENT.sub("", script).replace("\\\n", "").replace('"', "").replace("'", "")
    for text in _COMMAND_END.split(code):
        if words := list(dropwhile(_BEFORE_PROGRAM.fullmatch, text.split())):
            yield words


def _names_pid_one(command: list[str]) -> bool:
    program, arguments = command[0].rpartition("/")[2], command[1:]
    if program == "kill":
        # After these options, 1 is SIGHUP.
        pairs = pairwise([program, *arguments])
        return any(word == "1" and before not in ("-s", "-n", "--signal", "-l") for before, word in pairs)
    return any(option in _PID_OPTIONS.get(program, ()) and word == "1" for option, word in pairwise(arguments))
