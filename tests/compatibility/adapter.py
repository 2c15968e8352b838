"""The only file here that imports memslope's internals. Plain data goes in and comes out.

Change it when the code moves. It only translates: it must not compute or correct a result.
"""

import gzip
import json

from memslope.agent.monitor import MonitorStatus
from memslope.agent.replay import Restoration
from memslope.agent.routes import AgentRoutes
from memslope.agent.settings import Settings
from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.cli.main import memslope as command_group
from memslope.collectors.sampler import Clock, SamplerSettings
from memslope.detector.detector import Detector, Expectation
from memslope.importers.recording import Recorder, Recording
from memslope.kube.api import from_kubeconfig
from memslope.kube.controller.annotations import from_annotations, to_annotations
from memslope.kube.controller.ledger import LedgerStore
from memslope.model.findings import Findings
from memslope.reports.json_report import build_report
from memslope.web.server import Request


def root_command():
    """The click group behind the `memslope` entry point."""
    return command_group


def detect(rows, sustain, expected_growth, limit):
    """Yield the detector's result after each (time, bytes) row of one series."""
    detector = Detector(sustain, Expectation(growth=expected_growth))
    for time, value in rows:
        found = detector.add(time, value)
        line, steps, forecast = found.trend, found.steps, found.forecast(limit, time, value)
        yield {
            "verdict": str(found.verdict),
            "within_expected_growth": found.within_expected_growth,
            "slope": line and line.slope,
            "slope_error": line and line.error,
            "onset": found.onset,
            "first_leaking": found.first_leaking,
            "step_bytes": steps and steps.size,
            "step_period": steps and steps.period,
            "to_limit": forecast and forecast.likely,
            "to_limit_soonest": forecast and forecast.soonest,
            "to_limit_latest": forecast and forecast.latest,
        }


def replay(path, sustain):
    """Yield the time and the live JSON report after each sample of a recording."""
    analyzer = Analyzer(sustain)
    for sample in _read(path)[1]:
        yield sample.time, _report(analyzer.add(sample))


def agent_snapshot(path, *, sustain, taken, max_processes=32, labels=None, pod_uid=None, stalled=False, sources=None):
    """An agent's state after the samples of a recording, or before its first sample if `path` is None."""
    analyzer, findings = Analyzer(sustain, max_processes), Findings()
    for sample in _read(path)[1] if path else ():
        findings = analyzer.add(sample)
    snapshot = MonitorStatus(
        findings, taken, ("procfs", "cgroup", "nvml"), tuple((labels or {}).items()), pod_uid, stalled=stalled
    )
    return snapshot._replace(sources=tuple(sources)) if sources else snapshot


def node_snapshot(pods, *, taken, stalled=False):
    """A node agent's state, from one `agent_snapshot` for each pod."""
    return MonitorStatus(Findings(), taken, stalled=stalled, sources=("procfs", "nvml", "kubernetes"), pods=pods)


def get(snapshot, path):
    """The status and the text of the answer to a GET without an Accept header."""
    response = AgentRoutes(lambda: snapshot)(Request("GET", path))
    return int(response.status), response.body.decode()


def copy_recording(source, destination):
    """Read every sample, and record it again."""
    header, samples = _read(source)
    recorder = Recorder(str(destination), header)
    for sample in samples:
        recorder.add(sample)
    recorder.close()


def write_state(path, directory):
    """Keep the samples of a recording in a directory, as `agent --state` does."""
    header, samples = _read(path)
    analyzer, store = Analyzer(header.sustain), StateStore(str(directory), _settings(header))
    for sample in samples:
        store(sample, analyzer.add(sample))
    store.close()


def report_after_restart(directory, path):
    """Restore a state directory, take only the last sample of a recording, and return the JSON report."""
    header, samples = _read(path)
    analyzer = Analyzer(header.sustain)
    Restoration(StateStore(str(directory), _settings(header)), analyzer, Clock()).advance()
    return _report(analyzer.add(samples[-1]))


def rewrite_ledger(kubeconfig, namespace, name, now):
    """Read the ledger's ConfigMap and write its last entry back, which is completed and so halts its namespace.

    Returns the namespaces that were halted before.
    """
    store = LedgerStore(from_kubeconfig(str(kubeconfig), None, ()).api, namespace, name)
    store.refresh()
    ledger = store.ledger
    store.write(ledger.entries[-1], now)
    return sorted(ledger.halted)


def rewrite_annotations(annotations):
    """Read a leaking pod's annotations, and return those that the controller would write for the same leak."""
    return {name: value for name, value in to_annotations(from_annotations(annotations)).items() if value is not None}


def _read(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        recording = Recording(file)
        return recording.header, list(recording.samples())


def _report(findings):
    return json.loads(json.dumps(build_report([(None, findings)])))


def _settings(header):
    return Settings(SamplerSettings(header.interval), header.sustain)
