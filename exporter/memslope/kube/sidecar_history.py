"""`kubectl memslope POD --report`: fetches the history that a pod's sidecar keeps, and analyzes it here.

It is read from the sidecar's files, so it works with sidecars of every release, and costs them next to nothing.
"""

import io
from collections.abc import Iterable

from memslope.analysis.analyzer import Analyzer
from memslope.analysis.descriptors import descriptor_key
from memslope.importers.recording import Recording
from memslope.importers.trace import TraceError
from memslope.kube.api import ApiError, KubeApi
from memslope.kube.names import SIDECAR, SIDECAR_STATE
from memslope.kube.pods import Json, container_status, dig, find_sidecar
from memslope.model.findings import Findings
from memslope.units import format_duration

_SEPARATOR = "\f"  # JSON never has it bare.
_PRINT_FILES = f"cd {SIDECAR_STATE} || exit 0; for name in $(ls -v history-*.jsonl); do cat $name; printf '\\f'; done"
_LEFT_OUT = "a part of the history is left out, as {}"
_NO_GAPS = "this sidecar is of a release that keeps no record of what it cannot see, so that may be missing here"


def fetch_findings(api: KubeApi, pod: Json) -> Findings:
    """Raises ApiError."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    from_prometheus = f"memslope analyze --prometheus URL --pod {namespace}/{name} --report FILE"
    if not find_sidecar(pod["spec"]):
        raise ApiError(f"the pod has no sidecar. Add --attach to watch it now, or use: {from_prometheus}")
    if "running" not in dig(container_status(pod, SIDECAR), "state"):
        raise ApiError(f"the pod's sidecar is not running, and its history goes with it. Use: {from_prometheus}")
    files = api.execute(namespace, name, SIDECAR, ["sh", "-c", _PRINT_FILES]).split(_SEPARATOR)
    if findings := analyze_history(filter(None, files)):
        return findings
    raise ApiError("the sidecar has no history yet. Its log says if it cannot keep one")


def analyze_history(files: Iterable[str]) -> Findings | None:
    """The findings for the texts of an agent's state, oldest first. None if they have no sample."""
    recordings, notes, first, last = [], [], None, -1.0
    for text in files:
        try:
            recordings.append(Recording(io.StringIO(text)))
        except TraceError as error:
            notes.append(_LEFT_OUT.format(error))
    if not recordings:
        return None
    header = recordings[-1].header  # The pod's annotations may have changed the settings since the first.
    analyzer = Analyzer(header.sustain, expected_growth=round(header.expect_growth), will_finish=True)
    for recording in recordings:
        analyzer.inherit(recording.growth_starts)
    running: set[str] = set()  # The series of the latest sample.
    for recording in recordings:
        try:
            for sample in recording.samples():
                if sample.time > last:
                    first, last = sample.time if first is None else first, sample.time
                    analyzer.feed(sample)
                    running = running if sample.events_only else {reading.key for reading in sample.readings}
            notes += [_NO_GAPS] if recording.lacks_gaps else []
            notes += [_LEFT_OUT.format(recording.damage.describe_lost_lines())] if recording.damage.lost_lines else []
        except TraceError as error:
            notes.append(_LEFT_OUT.format(error))
    if first is None:
        return None
    if first > header.sustain:
        notes.append(f"the sidecar has kept only the last {format_duration(last - first)}")
    findings = analyzer.finish()
    running |= set(map(descriptor_key, running))
    shown = [f._replace(goes_on=f.reading.key in running) for f in findings.shown]
    return findings._replace(shown=shown, notes=tuple(dict.fromkeys(notes)))
