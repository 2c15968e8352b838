"""Finds the launcher that a command or its script names, as one such as `sbatch` may be done between two samples.

That is only a hint, which the collector drops once it has seen local work. So scripts are searched, and not parsed.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress

from memslope.collectors.launchers.known import Launcher, find_launcher, is_interpreter, without_interpreter

# Programs that run the command in their arguments, each with its options that take a value.
_WRAPPERS = {
    "env": "-u -C --unset --chdir",
    "sudo": "-u -g -p -C -D --user --group",
    "timeout": "-s -k --signal --kill-after",
    "time": "-f -o --format --output",
    "stdbuf": "-i -o -e",
    "sshpass": "-f -p",
    **dict.fromkeys(("chrt", "exec", "ionice", "nice", "nohup", "numactl", "setsid", "taskset"), ""),
    **dict.fromkeys(("!", "{", ".", "do", "else", "if", "source", "then", "until", "while"), ""),  # A shell's words.
}
_SETTING = re.compile(r"-.*|\w+=.*|\d[\d.,x-]*[smhd]?", re.DOTALL)  # An option, a variable, a duration or a number.
_COMMENT = re.compile(r"(?:^|\s)#.*")
# In a shell script, or in Python's `run(["sbatch", ...])` and `command = f"sbatch ..."`.
_BEFORE_COMMAND = re.compile(r"""[\n;&|`]|[(\[](?:f(?=["']))?|= f?["']""")
_WORD = re.compile(r"""[^\s"',)\]]+""")
_MAX_SCRIPT_BYTES = 2**16
_MAX_SCRIPTS = 8


def launcher_of(command: Sequence[str]) -> Launcher | None:
    """The launcher that a command is, behind wrappers such as `env`, or else one that its scripts call."""
    if not (command := _unwrap(command)):
        return None
    commands: list[Sequence[str]] = [[shutil.which(command[0]) or command[0], *command[1:]]]
    launchers, scripts = [], set[str]()
    while commands:
        if not (command := _unwrap(commands.pop())):
            continue
        if launcher := find_launcher(command):
            launchers.append(launcher)
        elif len(scripts) < _MAX_SCRIPTS and (text := _script_of(command)) and text not in scripts:
            scripts.add(text)
            commands += map(_WORD.findall, _BEFORE_COMMAND.split(_COMMENT.sub("", text).replace("\\\n", "")))
    # A scheduler's, or else the script's last, as those before it mostly prepare for it.
    return max(launchers, key=lambda launcher: launcher.is_scheduler, default=None)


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


def _script_of(command: Sequence[str]) -> str:
    """What a shell or Python is given with -c, or the start of a script. Empty for any other command."""
    path = without_interpreter(command)[0]
    if is_interpreter(path):
        return next((argument for argument in command[1:] if not argument.startswith("-")), "")
    with suppress(OSError, ValueError):
        # Reading a pipe, as in `bash <(...)`, would take the script from the job.
        if os.path.isfile(path) and (path != command[0] or path.endswith(".sh") or os.access(path, os.X_OK)):
            with open(path, "rb") as file:
                start = file.read(_MAX_SCRIPT_BYTES)
            return "" if b"\0" in start else os.fsdecode(start)
    return ""
