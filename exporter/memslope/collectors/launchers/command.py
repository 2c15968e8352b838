"""Tells from a command, before it runs, that it does nothing but call a launcher.

What cannot be told for sure here is left to the collector, which sees the processes.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from memslope.collectors.launchers.known import SHELLS, Launcher, find_launcher, without_interpreter

# Programs that run the command in their arguments, each with its options that take a value.
_WRAPPERS = {
    "env": "-u -C --unset --chdir",
    "sudo": "-u -g -p -C -D --user --group",
    "timeout": "-s -k --signal --kill-after",
    "time": "-f -o --format --output",
    "stdbuf": "-i -o -e",
    "sshpass": "-f -p",
    **dict.fromkeys(("chrt", "exec", "ionice", "nice", "nohup", "numactl", "setsid", "taskset"), ""),
}
CHORES = frozenset(
    """. : cat cd chmod cp date echo export grep hostname ls mkdir module printf pwd rm set sleep source tail tee
    touch true ulimit umask unset wait sacct scontrol sinfo squeue qstat bjobs""".split()  # noqa: SIM905
)
"""Commands that a script runs around its real work."""

_SETTING = re.compile(r"-.*|\w+=.*|\d[\d.,x-]*[smhd]?", re.DOTALL)  # An option, a variable, a duration or a number.
_MAX_SCRIPT_BYTES = 2**16
_MAX_DEPTH = 4  # Of scripts that call scripts.


def launcher_of(command: Sequence[str], depth: int = 0) -> Launcher | None:
    """The launcher that a command comes down to, through wrappers such as `env`, and through plain shell scripts."""
    command = _unwrap(command)
    if not command or depth > _MAX_DEPTH:
        return None
    if launcher := find_launcher(command):
        return launcher
    with suppress(OSError, ValueError):
        steps = [step for step in map(_unwrap, _simple_commands(_shell_text(command))) if step]
        launchers = []
        for step in (step for step in steps if os.path.basename(step[0]) not in CHORES):
            if not (launcher := launcher_of(step, depth + 1)):
                return None
            launchers.append(launcher)
        # Those before the last mostly prepare for it.
        return launchers[-1] if launchers else None
    return None


def _unwrap(command: Sequence[str]) -> Sequence[str]:
    position, with_value = 0, []
    while position < len(command):
        word = command[position]
        if (name := os.path.basename(word)) in _WRAPPERS and "=" not in word:
            with_value = _WRAPPERS[name].split()
        elif not _SETTING.fullmatch(word):
            break
        position += 2 if word in with_value else 1
    return command[position:]


def _shell_text(command: Sequence[str]) -> str:
    """What a shell is given with -c, or the text of a shell script. Empty for any other command."""
    if os.path.basename(command[0]) in SHELLS:
        path = without_interpreter(command)[0]
        if path == command[0]:
            return next((argument for argument in command[1:] if not argument.startswith("-")), "")
    else:
        path = shutil.which(command[0]) or ""
    # Reading a pipe, as in `bash <(...)`, would take the script from the job.
    if not os.path.isfile(path) or os.path.getsize(path) > _MAX_SCRIPT_BYTES:
        return ""
    with open(path, encoding="utf-8") as file:
        text = file.read(_MAX_SCRIPT_BYTES)
    interpreter = re.match(r"#!(.*)", text)
    return text if not interpreter or SHELLS.intersection(re.split(r"[\s/]", interpreter[1])) else ""


def _simple_commands(text: str) -> Iterator[list[str]]:
    """The words of each command. Raises ValueError where it takes a shell to tell what is run."""
    for line in text.replace("\\\n", "").splitlines():
        if line.lstrip().startswith("#"):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        for is_separator, group in groupby(lexer, lambda word: bool(re.fullmatch(r"[;&|()]+|[<>]\(", word))):
            words = list(group)
            if any("`" in word or "$(" in word for word in words):
                raise ValueError("a command inside a word")
            if not is_separator:
                yield words
