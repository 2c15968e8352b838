"""What one round of snapshots found: how far that explains the growth, which lines are to blame, and its report."""

from __future__ import annotations

from .classes import loaded
from .frameworks import find_compiling_line
from .job_code import JobCode, location
from .lines import gauges
from .lines.bytecode import lines_adding_to, lines_using, names_on
from .lines.gauges import Gauge, HolderGauge
from .lines.gpu_stacks import find_allocating_line
from .lines.watch import LineWatch
from .malloc import read_malloc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .job_code import Location
    from .rounds import Result

_EXPLAINS, _MATTERS = 0.5, 0.1  # Shares of the growth.
_MATTERS_FIRST_AND_SECOND = _MATTERS, 0.25
_MIN_COMPILATIONS, _MIN_NEW_DESCRIPTORS, _MIN_PILE_UP = 3, 2, 8
_QUICK_MALLOC_SECONDS = 0.0005
_MAKING_SECONDS = 3.0
_BYTES_PER_THREAD = 2**20
_MAX_WATCHED_GAINS = 3
_MIN_BYTES_TO_BLAME = 2**18
_YOUNG, _VERY_YOUNG = 0.4, 0.1  # Shares of the age of the growth.
_INTERNAL = ("paths", "intervals", "length")


class InspectionResult:
    def __init__(self, results: list[Result], rates: dict[str, float], compilations: tuple[str, int]) -> None:
        """`rates` has the bytes per second that are to be explained, of `host`, `gpu` and `shm`."""
        first, last = results[0], results[-1]
        self._results, self._seconds = results, last["time"] - first["time"]
        self._growth = {memory: rate * self._seconds for memory, rate in rates.items() if rate > 0}
        self._gains: list[Result] = last["gains"]
        self._garbage: Result | None = last["garbage"]
        self._pile_up: Result | None = last["pile_up"] or self._native_threads()
        if self._pile_up and self._pile_up["count"] < _MIN_PILE_UP:
            self._pile_up = None
        framework, count = compilations
        self._compilations: Result | None = None
        if count >= _MIN_COMPILATIONS:
            self._compilations = {"framework": framework, "count": count}
        self._profiler: Result | None = None
        if all(result["profiler"] for result in results):
            self._profiler = {"framework": last["profiler"]}
        added = self._steady_rise("descriptors")
        self._descriptors: Result | None = None
        if added >= _MIN_NEW_DESCRIPTORS and not self._pile_up:
            self._descriptors = {"count": added}
        self._made_at: dict[str, Location | None] = {}

    def _steady_rise(self, figure: str) -> int:
        values = [result[figure] for result in self._results]
        return int(values[-1] - values[0]) if all(a < b for a, b in zip(values, values[1:])) else 0

    def _native_threads(self) -> Result | None:
        added = self._steady_rise("threads")
        count = self._results[-1]["threads"]
        return {"unit": "threads", "function": None, "count": count, "added": added} if added >= _MIN_PILE_UP else None

    def _share(self, memory: str, *gains: Result | None) -> float:
        figure = "in_shared" if memory == "shm" else memory
        gained = sum(interval[figure] for gain in gains if gain for interval in gain["intervals"])
        return float(gained / self._growth[memory])

    def _unexplained(self) -> list[str]:
        return [memory for memory in self._growth if self._share(memory, self._garbage, *self._gains) < _EXPLAINS]

    def _holds_descriptors(self, gain: Result) -> bool:
        intervals = gain["intervals"]
        return bool(self._descriptors) and all(each["handles"] or each["in_shared"] for each in intervals)

    def _threads_explain(self) -> bool:
        """Whether a pile-up accounts for the growth, with what its threads hold and what each may take natively."""
        if not self._pile_up:
            return False
        held = [gain for gain in self._gains if gain["intervals"][-1]["in_threads"]]
        if any(self._share(memory, *self._gains) - self._share(memory, *held) >= _MATTERS for memory in self._growth):
            return False
        native = {"host": self._pile_up["added"] * _BYTES_PER_THREAD}
        return all(self._share(m, *held) + native.get(m, 0) / self._growth[m] >= _EXPLAINS for m in self._growth)

    def is_enough(self) -> bool:
        """Whether whole snapshots would add nothing."""
        if self._threads_explain() or (self._unexplained() == ["host"] and (self._compilations or self._profiler)):
            return True
        descriptors_explained = any(map(self._holds_descriptors, self._gains))
        return not self._unexplained() and (descriptors_explained or not self._descriptors)

    def find_lines(self, job: JobCode, seconds: float, must_end: Callable[[], bool], *, is_last: bool) -> None:
        """Add the locations. Where nothing holds the memory, `is_last` has the line that makes it looked for."""

        def watch(gauge: Gauge) -> Location | None:
            line_watch = LineWatch(job, gauge)
            line_watch.run(seconds, must_end)
            return line_watch.votes.keeping_line()

        if pile_up := self._pile_up:
            counter = gauges.python_threads if pile_up["unit"] == "threads" else gauges.asyncio_tasks
            pile_up["location"] = (watch(Gauge(counter)) if counter() else None) or pile_up.get("location")
            if self._threads_explain():
                return
        for gain in self._gains_to_blame(is_last=is_last):
            if not gain["location"] and gain["paths"]:
                gain["location"] = watch(HolderGauge(gain["paths"], gain["holder_type"], job)) or _only_adding_line(
                    gain["paths"][0], job
                )
        if self._compilations and "host" in self._unexplained():
            self._compilations["location"] = find_compiling_line(job, 2 * seconds, must_end)
        elif self._profiler and "host" in self._unexplained():
            lines = lines_using({"profile", "start_trace"}, job.code())
            self._profiler["location"] = location(*lines[0]) if len(lines) == 1 else None
        elif is_last:
            self._find_making_lines(job, must_end)

    def _gains_to_blame(self, *, is_last: bool) -> list[Result]:
        """The main holders of each kind of memory, and of the descriptors."""
        found = [gain for gain in self._gains if self._holds_descriptors(gain)][:1]
        for memory in self._growth:
            largest = sorted(self._gains, key=lambda gain: -self._share(memory, gain))
            found += [
                gain for gain, least in zip(largest, _MATTERS_FIRST_AND_SECOND) if self._share(memory, gain) >= least
            ]
        # Memory that was freed before can take in what a holder gains, so that the process does not grow for a while.
        found += [gain for gain in self._gains[:1] if gain["intervals"][-1]["host"] >= _MIN_BYTES_TO_BLAME]
        found += [gain for gain in self._gains[:1] if gain["type"] == "graph"]
        if is_last and not found:
            # What they weigh may be hidden, or they may keep the allocator from giving memory back.
            light = (gain for gain in self._gains if gain["intervals"][-1]["opaque"] or gain["intervals"][-1]["arrays"])
            found += list(light)[:1]
        return list({id(gain): gain for gain in found}.values())[:_MAX_WATCHED_GAINS]

    def _find_making_lines(self, job: JobCode, must_end: Callable[[], bool]) -> None:
        def watch(read: Callable[[], int], min_rate: float) -> Location | None:
            line_watch = LineWatch(job, Gauge(read))
            line_watch.run(_MAKING_SECONDS, must_end, until_enough=False)
            return line_watch.votes.making_line(min_rate * line_watch.seconds_on)

        def lacks_line(memory: str) -> bool:
            blamed = (gain for gain in (*self._gains, self._garbage) if gain and self._share(memory, gain) >= _MATTERS)
            return memory in self._growth and not any(gain["location"] for gain in blamed)

        if self._descriptors and not any(gain["location"] for gain in self._gains if self._holds_descriptors(gain)):
            self._descriptors["location"] = watch(gauges.lowest_free_descriptor, 0)
        if lacks_line("host"):
            least = _MATTERS * self._growth["host"] / self._seconds
            self._made_at["host"] = watch(_malloc_in_use if self._malloc_tells() else gauges.resident_bytes, least)
        if lacks_line("gpu"):
            self._made_at["gpu"] = find_allocating_line(job, _MAKING_SECONDS, must_end)

    def _malloc_tells(self) -> bool:
        """Whether the growth is in blocks from malloc, whose figures are exact, and they are quick to read."""
        first, last = self._results[0], self._results[-1]
        if not first.get("malloc") or not last.get("malloc") or last["malloc_seconds"] > _QUICK_MALLOC_SECONDS:
            return False
        return bool(last["malloc"][0] - first["malloc"][0] > _EXPLAINS * self._growth["host"])

    def report(self) -> Result:
        """The `inspection` field of an answer. docs/probe.md describes it."""
        results = self._results
        last_seconds = results[-1]["time"] - results[-2]["time"]
        return {
            "diffs": [self._difference(index, *pair) for index, pair in enumerate(zip(results, results[1:]))],
            "taken": results[-1]["time"],
            "growth": max(0, round((results[-1]["resident"] - results[0]["resident"]) * last_seconds / self._seconds)),
            "uneven": max(0, results[-1]["uneven"]),
            "pile_up": self._pile_up and dict(self._pile_up),
            "compilations": self._compilations and dict(self._compilations),
            "profiler": self._profiler and dict(self._profiler),
            "descriptors": self._descriptors and dict(self._descriptors),
            "host_line": self._made_at.get("host"),
            "gpu_line": self._made_at.get("gpu"),
        }

    def _difference(self, index: int, before: Result, after: Result) -> Result:
        def for_agent(gain: Result) -> Result:
            return {**{key: value for key, value in gain.items() if key not in _INTERNAL}, **gain["intervals"][index]}

        seconds, both = after["time"] - before["time"], [before.get("malloc", ()), after.get("malloc", ())]
        return {
            "seconds": seconds,
            "whole": before["whole"] and after["whole"],
            "collecting": after["collecting"],
            "blocks": after["blocks"] - before["blocks"],
            "heap": [(new - old) / seconds for old, new in zip(*both)] if all(both) else None,
            "gains": list(map(for_agent, self._gains)),
            "garbage": self._garbage and for_agent(self._garbage),
            "instances": {},
            "pause": after["pause"],
        }


def set_aside_emptied(results: list[Result], request: dict[str, float]) -> None:
    """Take out the gains of holders that are emptied now and then, like a list of one epoch's outputs.

    Such a holder's members are much younger than the growth, and it mostly gains faster than the process does.
    """
    last, seconds = results[-1], results[-1]["time"] - results[0]["time"]
    growth = (request.get("host", 0) + request.get("gpu", 0)) * seconds
    for gain in [gain for gain in last["gains"] if gain["length"] and growth]:
        size = sum(each["host"] + each["gpu"] for each in gain["intervals"])
        age = seconds * gain["length"] / sum(each["count"] for each in gain["intervals"])
        if age < (request.get("age", 0) + seconds) * (_YOUNG if size > 2 * growth else _VERY_YOUNG):
            last["gains"].remove(gain)
            last["uneven"] += size


def _malloc_in_use() -> int:
    figures = read_malloc()
    return figures[0] if figures else 0


def _only_adding_line(path: list[str], job: JobCode) -> Location | None:
    """The one line that adds to a holder by its name or its owner's, for when no line was seen to change it."""
    names = [label.rpartition(".")[2] for label in path[1:] if label.startswith(".") and not label.endswith("]")]
    codes, module = job.code(), path[0]
    is_library = bool(loaded(module)) and not job.owns_namespace(loaded(module))
    for name in names[:-3:-1]:
        # The job's variables may have the same names as a library's.
        lines = [
            line
            for line in lines_adding_to(name, codes)
            if not is_library or module.rpartition(".")[2] in names_on(*line)
        ]
        if lines:
            return location(*lines[0]) if len(lines) == 1 else None
    return None
