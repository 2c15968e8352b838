"""Puts a diagnosis into words: its evidence, its next step, and a test for each likely cause."""

from memslope.model.findings import Diagnosis


def stable_evidence(diagnosis: Diagnosis) -> str:
    """The evidence for the cause without its figures, so that it stays the same from sample to sample."""
    return diagnosis.gist


def next_step(diagnosis: Diagnosis) -> str:
    """What to do next, as one or two sentences."""
    return diagnosis.next_step
