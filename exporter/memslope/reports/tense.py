"""The tense of a report: the present for a job that is being watched, and the past for a run that is over."""

import re
from enum import Enum

from memslope.model.findings import Finding

_BOTH_FORMS = re.compile(r"\[([^][/]*)/([^][/]*)\]")


class Tense(Enum):
    """Its value is the position of its form in `[present/past]`."""

    PRESENT = 1
    PAST = 2

    def word(self, template: str) -> str:
        """Turn `it [grows/grew]` into `it grows` or `it grew`. A template must hold no text from a job."""
        return _BOTH_FORMS.sub(lambda forms: forms[self.value], template)


def tense_of(finding: Finding) -> Tense:
    """The past for the analysis of a whole run. `attach` leaves a job that goes on.

    A run may also be the history of a pod that still runs, so the past speaks of the last sample, not of a job's end.
    """
    return Tense.PAST if finding.run_summary and not finding.joined_late else Tense.PRESENT
