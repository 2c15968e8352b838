"""The annotations of the sidecar's pod, from the files that the kubelet keeps current in its downward API volume."""

import os

from memslope.collectors.kernel.files import read_bytes
from memslope.kube.names import PREFIX
from memslope.kube.tuning import ANNOTATION_FILES, Tunable


def mounted_options(directory: str, tunable: Tunable) -> Tunable:
    """The options whose annotations have a file. The injector of release 0.1.0 mounted none."""
    return {option: parse for option, parse in tunable.items() if os.path.exists(_path(directory, option))}


def read_annotations(directory: str, mounted: Tunable) -> dict[str, str]:
    """The pod's annotations for these options. The file of one that it lacks is empty. Raises OSError."""
    texts = {option: read_bytes(_path(directory, option)) for option in mounted}
    return {PREFIX + option: text.decode(errors="replace") for option, text in texts.items() if text}


def _path(directory: str, option: str) -> str:
    return os.path.join(directory, ANNOTATION_FILES, option)
