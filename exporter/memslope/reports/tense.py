"""The tense of a report: the present for a job that is being watched, and the past for a run that is over."""

import re
from enum import Enum

from memslope.model.findings import Finding

_BOTH_FORMS = re.compile(r"\[([^][/]*)/([^][/]*)\]")


class Tense(Enum):
    """Its value is the position of its form in `[present/past]`."""

    PRESENT = 1
    PAST = 2

    def render(self, template: str) -> str:
        """Turn `it [grows/grew]` into `it grows` or `it grew`. A template must hold no text from a job."""
        return _BOTH_FORMS.sub(lambda forms: forms[self.value], template)


def tense_of(finding: Finding) -> Tense:
    """The past for the analysis of a whole run, unless the job goes on, as under `attach` or in a running pod.

    A file may be of a job that still runs too, so the past speaks of the last sample, and not of a job's end.
    """
    return Tense.PAST if finding.run_summary and not (finding.joined_late or finding.goes_on) else Tense.PRESENT
