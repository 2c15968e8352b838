"""The PromQL that puts the values of labels into the words that the dashboards show."""

from collections.abc import Mapping

from memslope.model.events import DeathKind

MEMORIES = {"gpu": "GPU", "shm": "/dev/shm"}
_DEATHS: dict[str, str] = {
    DeathKind.OOM_KILL: "OOM kill",
    DeathKind.GPU_OOM: "GPU out of memory",
    DeathKind.SHM_FULL: "full /dev/shm",
    DeathKind.TOO_MANY_FILES: "too many open files",
}


def with_prefix(expression: str, label: str, prefix: str) -> str:
    """Puts a word before the value of a label, on the series that have it."""
    return f'label_replace({expression}, "{label}", "{prefix} $1", "{label}", "(.+)")'


def joined(expression: str, label: str, *parts: str) -> str:
    """Sets `label` to the values of the labels `parts`, with spaces between them."""
    names = ", ".join(f'"{part}"' for part in parts)
    return f'label_replace(label_join({expression}, "{label}", " ", {names}), "{label}", "$1", "{label}", " *(.*?) *")'


def translated(expression: str, label: str, source: str, words: Mapping[str, str]) -> str:
    """Sets `label` to the words for the value of the label `source`, on the series whose value is among `words`."""
    for value, text in words.items():
        expression = f'label_replace({expression}, "{label}", "{text}", "{source}", "{value}")'
    return expression


def with_process_name(expression: str) -> str:
    """Adds the label `process_name`, such as "train.py rank 3 workers"."""
    ranked = f'label_replace({expression}, "process_name", "rank $1", "rank", "(.+)")'
    return joined(ranked, "process_name", "process", "process_name", "group")


def with_died_of(deaths: str) -> str:
    """Adds the label `died_of`, such as "OOM kill", or "probably OOM kill" if the death is not certain."""
    doubted = translated(deaths, "died_of", "certain", {"false": "probably"})
    return joined(translated(doubted, "kind_name", "kind", _DEATHS), "died_of", "died_of", "kind_name")
