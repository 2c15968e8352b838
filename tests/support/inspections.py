"""What the agent makes of an inspection."""

from memslope.analysis.analyzer import Analyzer
from memslope.model.heap import Inspection
from memslope.model.samples import ProbeResult, Sample
from memslope.reports.json_report import build_report
from tests.support.findings import GIB, process


def diagnosis_of(inspection):
    """The report's entry for a process that leaks at the rate which the probe saw."""
    assert isinstance(inspection, Inspection), inspection
    rate = max(inspection.host_growth / inspection.diffs[-1].seconds, 10**5)
    analyzer, probe = Analyzer(30), ProbeResult("python", True, (inspection._replace(time=199),))
    for t in range(200):
        findings = analyzer.add(Sample(t, [process(1, GIB // 16 + round(t * rate))], probes={"1/None": probe}))
    return build_report([(None, findings)])["series"][0]
