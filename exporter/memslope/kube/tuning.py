"""Reads the agent's options that a pod sets by its annotations, for the pod's sidecar or for the node agent."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from memslope.kube.names import PREFIX
from memslope.kube.pods import Json

ANNOTATION_FILES = "annotations"  # The directory of a sidecar's downward API volume that has a file for each option.
Tunable = Mapping[str, Callable[[str], Any]]  # Each option's name, and a parser that raises ValueError.


class Tuning(NamedTuple):
    """A pod's valid options by their names, and a warning for each of the others."""

    texts: dict[str, str]
    values: dict[str, Any]
    warnings: list[str]


def read_tuning(annotations: Json, tunable: Tunable) -> Tuning:
    tuning = Tuning({}, {}, [])
    for option, parse in tunable.items():
        if (value := annotations.get(PREFIX + option)) is not None:
            try:
                tuning.values[option] = parse(str(value))
                tuning.texts[option] = str(value)
            except ValueError as error:
                tuning.warnings.append(f"{PREFIX}{option} is ignored: {error}")
    return tuning
