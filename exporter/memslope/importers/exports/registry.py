"""Finds the reader for a tool's table from its header."""

from collections.abc import Callable

from memslope.importers.exports import mlflow, nvidia_smi, wandb_csv
from memslope.importers.table.layout import Layout
from memslope.importers.trace import ImportedRun, ReadOptions

_READERS = (
    (nvidia_smi.recognizes, nvidia_smi.read),
    (wandb_csv.recognizes, wandb_csv.read),
    (mlflow.recognizes, mlflow.read),
)


def find_export_reader(header: list[str]) -> Callable[[Layout, ReadOptions], ImportedRun] | None:
    return next((read for recognizes, read in _READERS if header and recognizes(header)), None)
