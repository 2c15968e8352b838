"""Splits the rows of `ps` and `top`, whose commands and start times hold spaces."""

import re
from functools import lru_cache
from itertools import dropwhile, takewhile

from memslope.collectors.process.identity import process_name
from memslope.importers.tools.layout import Row
from memslope.model.samples import Resource, Scope, Subject

COMMANDS = ("COMMAND", "CMD")
_MAX_COMMAND_WIDTH = 256  # Of a command that another one follows.
_NUMBER = r"\d[\d.,]*+[kmgtKMGT]?|-"
# As lstart has it, as "Mar 14", or in one word.
_START = r"(?>[^\W\d]{2,4} [^\W\d]{3,4} +\d\d? [\d:]{8} \d{4}|[^\W\d]{3} +\d\d?(?!\S)|\S++)"
_CELLS = {
    **dict.fromkeys(("PID", "PPID", "LWP", "SPID", "TID"), r"\d{1,7}|-"),
    **dict.fromkeys(("RSS", "RSZ", "RES", "PSS", "USS", "VSZ", "VIRT", "SHR", "SZ", "SIZE", "%MEM", "%CPU"), _NUMBER),
    **dict.fromkeys(("START", "STARTED"), _START),
}
_TREE_BRANCHES = ("\\_", "|", "`-")
_VARIABLE = re.compile(r"\w+=")


class ProcessRows:
    """The parser for the rows below one header."""

    def __init__(self, header: str) -> None:
        self.titles = header.split()
        starts = [title.start() for title in re.finditer(r"\S+", header)]
        commands = [place for place, title in enumerate(self.titles) if title in COMMANDS]
        patterns = [_CELLS.get(title, r"\S++") for title in self.titles]
        for place in commands:
            if place == len(patterns) - 1:
                patterns[place] = ".+"
            elif place == commands[-1]:  # The cells after it are counted from the end of the line.
                patterns[place] = r"\S++(?:\s++\S++)*?"
            else:  # It ends before the next title starts.
                patterns[place] = rf"\S.{{0,{min(starts[place + 1] - starts[place], _MAX_COMMAND_WIDTH) - 1}}}(?<=\S)"
        self._pattern = re.compile(r"\s++".join(f"({pattern})" for pattern in patterns))
        self._commands = commands

    def parse(self, line: str) -> Row | None:
        """None for a row that is not a live process: a kernel thread, a zombie, or a thread beside the main one."""
        match = self._pattern.fullmatch(line.strip())
        if not match:
            raise ValueError("not a process")
        cells = {title: cell for title, cell in zip(self.titles, match.groups(), strict=True) if cell != "-"}
        pid = cells.get("PID")
        thread = cells.get("LWP") or cells.get("SPID") or cells.get("TID")
        has_no_memory = not (cells.get("RSS") or cells.get("RES") or "?").strip("0.,kmg")
        if has_no_memory or ("PID" in self.titles and (pid is None or thread not in (None, pid))):
            return None
        name = _name(max((match[place + 1] for place in self._commands), key=len, default=""))
        subject = Subject(Scope.PROCESS, Resource.HOST, name, int(pid) if pid else None)
        return Row(pid or name, subject, cells, identified=pid is not None)


@lru_cache(maxsize=4096)
def _name(command: str) -> str:
    """The name of the program or script, without its arguments and without the environment that `ps e` adds."""
    words = dropwhile(_TREE_BRANCHES.__contains__, command.split())
    arguments = takewhile(lambda word: not _VARIABLE.match(word), words)
    return process_name([word.encode(errors="replace") for word in arguments], b"process")
