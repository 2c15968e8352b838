"""The launchers that memslope knows, and how to tell one from its arguments.

Command lines hold secrets, so all that leaves this module is a name from its own table.
"""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from memslope.model.issues import Reason, Severity, SourceIssue

SOURCE = "launcher"
SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_PYTHON = re.compile(r"python[\d.]*")
_SSH_OPTION = re.compile(r"-([^BbcDEeFIiJLlmOoPpQRSWw]*)(?:(.)(.*))?", re.DOTALL)  # Flags, then one with a value.
_FILE_TRANSFER = re.compile(r"rsync|scp|git-[a-z-]+")
# Of the options that come before a subcommand, those that take no value.
_SWITCHES = frozenset("-D -r --debug --remote --tls --tlsverify --insecure-skip-tls-verify --compatibility".split())  # noqa: SIM905


class Launcher(NamedTuple):
    """A command that has its tasks run by a daemon or on another machine."""

    name: str  # The program and its subcommand.
    fix: str
    is_scheduler: bool = False  # It only ever starts jobs, while ssh or docker may as well serve a local one.

    @property
    def issue(self) -> SourceIssue:
        message = (
            f"`{self.name}` has its tasks run elsewhere, so memslope cannot see them and measures only the launcher."
        )
        return SourceIssue(SOURCE, Reason.ELSEWHERE, Severity.FAILING, message, self.fix)


def _inside(names: str, where: str, *, is_scheduler: bool = False) -> list[Launcher]:
    """`where` may have a place for the launcher's name."""
    return [Launcher(name, f"Put memslope {where.format(name)}.", is_scheduler) for name in names.split(", ")]


_AFTER = "after it: `{} memslope run -- COMMAND`"
_IN_CONTAINER = "into the container, and make its command `memslope run -- COMMAND`"
_ENGINES = ("docker", "docker container", "podman", "podman container", "nerdctl")
_COMPOSERS = ("docker compose", "docker-compose", "podman compose", "podman-compose", "nerdctl compose")
_REMOTE_LAUNCHERS = [
    *_inside("srun, jsrun, aprun, qrsh, flux run, flux submit", _AFTER, is_scheduler=True),
    *_inside("sbatch", "into the batch script: `srun memslope run -- COMMAND`", is_scheduler=True),
    *_inside(
        "qsub, bsub, condor_submit, flux batch, sky launch, sky exec, sky jobs launch, ray submit, ray exec",
        "into the job that is submitted: `memslope run -- COMMAND`",
        is_scheduler=True,
    ),
    *_inside("ray job submit", "on Ray's nodes, whose workers hold the memory: `memslope agent`", is_scheduler=True),
    *_inside("ssh, pdsh, clush, parallel-ssh", "on the other machine: `ssh HOST memslope run -- COMMAND`"),
    *_inside("systemd-run", _AFTER),
    *_inside(
        ", ".join(f"{e} {verb}" for e in _ENGINES for verb in ("run", "exec", "start", "attach", "wait")), _IN_CONTAINER
    ),
    *_inside(", ".join(f"{c} {verb}" for c in _COMPOSERS for verb in ("up", "run", "exec", "start")), _IN_CONTAINER),
    *_inside(
        ", ".join(
            f"{c} {verb}"
            for c in ("kubectl", "oc")
            for verb in ("exec", "run", "attach", "apply", "create", "wait", "rsh")
        ),
        "into the pod, as its sidecar or with `memslope run -- COMMAND` as its command",
    ),
]
_BY_NAME = {launcher.name: launcher for launcher in _REMOTE_LAUNCHERS}
_BEGINNINGS = {name.rsplit(" ", cut)[0] for name in _BY_NAME for cut in range(3)}


def is_launcher_program(name: str) -> bool:
    """Whether a program is a launcher with some arguments, as `docker` is with `run` and is not with `ps`."""
    return name in _BEGINNINGS


def is_interpreter(path: str) -> bool:
    """Whether a program is a shell or Python."""
    program = os.path.basename(path)
    return program in SHELLS or bool(_PYTHON.fullmatch(program))


def without_interpreter(arguments: Sequence[str]) -> Sequence[str]:
    """The arguments from a script's name on. Some launchers, such as `ray`, are scripts."""
    if arguments and is_interpreter(arguments[0]):
        for position, argument in enumerate(arguments[1:], 1):
            if re.fullmatch(r"-[A-Za-z]*c", argument):
                break
            if not argument.startswith("-"):
                return arguments[position:]
    return arguments


def find_launcher(arguments: Sequence[str]) -> Launcher | None:
    """The launcher that a process with these arguments is, if any."""
    program, *rest = without_interpreter(arguments) or [""]
    name = os.path.basename(program)
    if (name == "ssh" and not _runs_remote_work(rest)) or (name == "systemd-run" and "--scope" in rest):
        return None
    words = iter(rest)
    while name in _BEGINNINGS and name not in _BY_NAME and (word := next(words, None)) is not None:
        if not word.startswith("-"):
            name += f" {word}"
        elif "=" not in word and word not in _SWITCHES and (word.startswith("--") or len(word) == 2):
            next(words, None)
    return _BY_NAME.get(name)


def _runs_remote_work(arguments: Sequence[str]) -> bool:
    """False for an ssh that is a tunnel, controls another ssh, or carries a file transfer."""
    letters, words = "", iter(arguments)
    plain: list[str] = []  # The host, and then the remote command.
    for word in words:
        # Options may follow the host, but not the remote command's first word.
        if len(plain) < 2 and (option := _SSH_OPTION.fullmatch(word)):
            letters += option[1] + (option[2] or "")
            if option[2] and not option[3]:
                next(words, None)
        else:
            plain.append(word)
    remote = os.path.basename(plain[1].partition(" ")[0]) if plain[1:] else ""
    is_tunnel = remote in ("", "sleep") and set(letters) & set("DLRw")
    return bool(plain) and not (is_tunnel or set(letters) & set("GNOQsVW") or _FILE_TRANSFER.fullmatch(remote))
