"""The agent's options that come from its pod: the annotations, the deadlines and the pod-level limit."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from memslope.kube import names, pods
from memslope.kube.deadlines import active_seconds, earliest
from memslope.kube.pods import Json
from memslope.kube.tuning import ANNOTATION_FILES, Tunable, Tuning


class JobDeadline(NamedTuple):
    """What is known of the activeDeadlineSeconds of a pod's job."""

    seconds: int | None = None  # For a template, whose job has not started. Each pod counts them from its own start.
    end_time: float | None = None  # As a Unix time.


def option_variables(spec: Json, tuning: Tuning, job: JobDeadline, defaults: Mapping[str, str]) -> dict[str, str]:
    """The options as variables, which override `defaults`. A sidecar of an older image ignores one it does not know.

    It would refuse such an argument, as it does a bad value, and then watch nothing. Nor does it read the files of
    the annotations, so their values are variables too. What they replace is kept, for when they are removed.
    """
    found = {
        "active-deadline": earliest(active_seconds(spec), job.seconds),
        "end-time": job.end_time,
        "shared-limit": pods.limit(spec, "memory"),
    }
    options = tuning.texts | {option: str(math.ceil(number)) for option, number in found.items() if number}
    variables = {names.env_var_for(option): text.replace("$", "$$") for option, text in options.items()}
    if replaced := {option: defaults.get(names.env_var_for(option)) for option in tuning.texts}:
        variables[names.env_var_for("without-annotations")] = json.dumps(replaced)
    return variables


def annotation_files(tunable: Tunable) -> list[dict[str, Any]]:
    """The items of the downward API volume through which a running sidecar sees its pod's annotations change."""
    keys = {option: names.PREFIX + option for option in tunable}
    return [
        {"path": f"{ANNOTATION_FILES}/{option}", "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
        for option, key in keys.items()
    ]
