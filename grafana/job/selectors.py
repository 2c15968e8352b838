"""The PromQL selectors for the chosen job.

The dashboard's time range ends in the future, where nothing has been measured yet. So its queries for the job's present
state look back from the end of the range.
"""

IN_JOB = 'namespace="$namespace", workload="$workload", pod=~"$pod"'
MEMORY = "pod, container, resource, gpu"  # The labels of one memory of one container.


def series(name: str, *matchers: str) -> str:
    """The selector of a memslope metric in the chosen pods of the job."""
    return f"memslope_{name}{{{', '.join((IN_JOB, *matchers))}}}"


def last_in_range(selector: str) -> str:
    return f"last_over_time({selector}[$__range] @ end())"


AGENT = "pod, job, instance"
# A pod can have a sidecar and a node agent. One that has been replaced is left out.
LAST_SAMPLE_TIME = f"topk by (pod, job) (1, {last_in_range(series('last_sample_timestamp_seconds'))})"


def last(name: str, *matchers: str) -> str:
    """The last value of each series in the time range. It is the same at every step of a graph."""
    return f"({last_in_range(series(name, *matchers))} and on ({AGENT}) {LAST_SAMPLE_TIME})"


def newest(name: str) -> str:
    """For a metric whose labels change: each memory's newest series, with the time at which it was last seen."""
    seen = f"timestamp({series(name)})"
    return f"topk by ({MEMORY}) (1, {seen} or max_over_time({seen}[$__range:1m]))"
