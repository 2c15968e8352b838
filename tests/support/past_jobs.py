"""A day of made-up jobs as lines for `backfill`, scraped once a minute. Times are minutes after BEGIN."""

import json
import time

from memslope.model.deaths import DeathSummary
from memslope.reports.death_summaries import to_labels
from tests.support.live import GIB, MIB

MINUTES = 20 * 60
BEGIN = int(time.time()) // 3600 * 3600 - 24 * 3600
END = BEGIN + 60 * MINUTES
NODE_MEMORY = 527_958_732 * 1024
HOSTILE = 'a"b\\c|`d` \x1b[2J(.*'
SPIKE = {"pattern": "spike", "explanation": "It was level at 41 GiB.", "next_step": "Find what spikes."}


def at(minute):
    return BEGIN + round(60 * minute)


def series(name, value, start, end, labels):
    """`value` is a number or a function of the minute. `end` is the first minute without a sample."""
    selector = ",".join(f"{label}={json.dumps(str(text))}" for label, text in labels.items())
    selector = selector.replace(r"\u001b", "\x1b")
    return [f"{name}{{{selector}}} {value(m) if callable(value) else value} {at(m)}" for m in range(start, end)]


class Pod:
    """Adds the series of one pod to `lines`."""

    def __init__(self, lines, workload, start, end, *, name=None, namespace="ml", address=1):
        self._lines, self._span = lines, (start, end)
        self._place = {"namespace": namespace, "pod": name or f"{workload}-0"}
        self._own = self._place | {"workload": workload, "workload_kind": "Job"}
        self._target = {"job": "memslope-sidecar", "instance": f"10.0.0.{address}"}

    def add(self, name, value, span=None, **labels):
        labels = self._own | self._target | {"container": "trainer", "resource": "host"} | labels
        labels = {label: text for label, text in labels.items() if text is not None}
        self._lines += series(name if ":" in name else f"memslope_{name}", value, *(span or self._span), labels)
        return self

    def runs(self, size, peak, limit=64 * GIB, gpus=0, started=None, **labels):
        """Without a peak, its sidecar is of release 0.1.0."""
        self.add("container_memory_bytes", size, **labels).add("container_limit_bytes", limit, **labels)
        self.add("container_start_time_seconds", started or at(self._span[0]), **labels)
        for gpu in range(gpus):
            self.add("container_memory_bytes", 30 * GIB, resource="gpu", gpu=gpu)
        return self.add("container_peak_bytes", peak, **labels) if peak else self

    def leaks(self, start, end, rate=GIB / 3600):
        self.add("container_leaking", lambda minute: int(start <= minute < end))
        self.add("container_slope_bytes_per_second", lambda minute: rate if start <= minute < end else 50 * MIB)
        self.add("container_growth_onset_timestamp_seconds", at(start - 10), (start, end))
        told = {"cause": "retained-objects", "evidence": "dicts", "next_step": "Clear it."}
        self.add(
            "container_diagnosis_info", 1, (start, end - 9), **told, holder="log.rows", code_location="a.py:7 in f"
        )
        return self.add("container_diagnosis_info", 1, (end - 9, end), **told)

    def dies(self, minute, exporter, kind="oom-kill", limit=64 * GIB, renamed=False, span=None, **fields):
        """`minute` may be a function of the minute, for one series that tells of several deaths."""
        labels = to_labels(DeathSummary(0, kind, **{"container": "trainer"} | fields))
        target = self._own | (self._target if exporter == "sidecar" else {"job": exporter, "instance": exporter})
        if renamed:
            target |= {f"exported_{label}": text for label, text in self._place.items()}
            target |= {"namespace": "memslope", "pod": exporter}
        span = span or (int(minute) + 1, int(minute) + (2 if exporter == "sidecar" else 16))
        value = (lambda now: at(minute(now))) if callable(minute) else at(minute)
        self._lines += series("memslope_container_death_timestamp_seconds", value, *span, target | labels)
        of_limit = target | {"kind": kind, "container": "trainer"}
        self._lines += series("memslope_container_death_limit_bytes", limit, *span, of_limit)
        return self

    def status(self, name, value, span, **labels):
        labels = self._place | {"container": "trainer", "job": "kube-state-metrics"} | labels
        self._lines += series(f"kube_pod_container_status_{name}", value, *span, labels)
        return self


def _deaths(lines):
    rank = {"process": "train.py", "pid": 12, "rank": 0}
    first = Pod(lines, "spiky", 60, 180).runs(41 * GIB, 61 * GIB, gpus=2)
    first.dies(180, "sidecar", **rank, **SPIKE, certain=False).dies(180.1, "controller", renamed=True)
    first.dies(180.05, "node", **rank | {"pid": 40012})
    Pod(lines, "spiky", 120, 181, name="spiky-1").runs(41 * GIB, 42 * GIB, gpus=2)

    # It is killed every 10 minutes, and the controller's words are the same each time.
    def latest(minute):
        return 300 + (minute - 301) // 10 * 10

    loop = Pod(lines, "loop", 290, 331)
    loop.runs(7 * GIB, 7 * GIB, 8 * GIB, 1, lambda minute: at(290 + (minute - 290) // 10 * 10))
    loop.dies(latest, "controller", limit=8 * GIB, span=(301, 340), pattern="too-small", explanation="Starting.")
    loop.status("last_terminated_reason", 1, (301, 340), reason="OOMKilled")
    loop.status("restarts_total", lambda minute: min(4, max(0, (minute - 292) // 10)), (290, 340))
    Pod(lines, "reused", 10, 40).runs(7 * GIB, 8 * GIB, 8 * GIB).dies(40, "controller", limit=8 * GIB, **SPIKE)
    Pod(lines, "reused", 500, 600, address=2).runs(9 * GIB, 10 * GIB, 16 * GIB)
    Pod(lines, "crowded", 10, 40).runs(GIB, 2 * GIB, 4 * GIB).dies(40, "node", limit=4 * GIB, pattern="neighbour")
    Pod(lines, "unseen", 0, 0).dies(700, "controller", limit=GIB, pattern="too-small")
    odd = Pod(lines, HOSTILE, 10, 40, name=HOSTILE, namespace="odd").runs(GIB, GIB, gpus=1).leaks(20, 40)
    odd.dies(40, "sidecar", "gpu-oom", process=HOSTILE, explanation=HOSTILE)
    Pod(lines, "forger", 10, 40, namespace="odd").runs(GIB, GIB).add(
        "container_death_timestamp_seconds", at(20), kind="oom-kill", exported_namespace="ml", exported_pod="spiky-0"
    )


def _released(lines):
    killed = {"reason": "OOMKilled"}
    counted = Pod(lines, "counted", 100, 390, namespace="old").runs(lambda m: GIB + m * MIB, None, 2 * GIB, gpus=1)
    counted.leaks(150, 390).add("container_oom_kills_total", lambda minute: (minute >= 200) + (minute >= 389))
    counted.add("container:memslope_oom_killed:timestamp", at, (201, 206), resource=None)
    counted.status("terminated_reason", 1, (390, 500), **killed)
    Pod(lines, "recorded", 100, 200, namespace="old").runs(GIB, None).add(
        "container:memslope_oom_killed:timestamp", at, (201, 209), resource=None
    )
    timed = Pod(lines, "timed", 100, 300, namespace="old").runs(GIB, None)
    timed.status("last_terminated_reason", lambda minute: int(minute < 251), (151, 300), **killed)
    timed.status("last_terminated_timestamp", lambda minute: at(150.5 if minute < 251 else 250.5), (151, 300))
    timed.status("terminated_reason", 1, (151, 152), **killed)
    Pod(lines, "unwatched", 0, 0, namespace="old").status("terminated_reason", 1, (400, 500), **killed)
    Pod(lines, "namesake", 100, 130, namespace="old").runs(GIB, None).status(
        "terminated_reason", 1, (400, 410), **killed
    )


def _limits(lines):
    def pod(workload, start, end):
        return Pod(lines, workload, start, end, namespace="calm")

    def grown(minute):
        return 4 * GIB + (minute - 1000) * GIB // 60

    ends = pod("ends", 1000, MINUTES + 1).runs(grown, grown).leaks(1020, MINUTES + 1)
    ends.add("job_end_timestamp_seconds", END + 10 * 3600, container=None, resource=None)
    pod("cache", 400, 520).runs(20 * GIB, 20 * GIB, 32 * GIB).leaks(420, 460)
    near = pod("near", 380, 480).runs(GIB, lambda minute: 8 * GIB - 100 * MIB if minute == 479 else GIB, 8 * GIB)
    near.add("container_close_peaks_total", lambda minute: (minute - 380) // 30)
    pod("roomy", 100, 130).runs(GIB, 2 * GIB).runs(MIB, 100 * MIB, 128 * MIB, container="logger")
    pod("unlimited", 100, 130).runs(GIB, 2 * GIB, NODE_MEMORY)
    pod("young", MINUTES - 5, MINUTES + 1).runs(GIB, GIB)
    # A chart's upgrade gave its series another label, and the peak began anew with a restart.
    pod("relabelled", 100, 130).runs(GIB, 5 * GIB, team="zoo")
    pod("relabelled", 130, 160).runs(GIB, 2 * GIB, team="zoo", node="gpu-1")
    pod("restarted", 390, 810).runs(GIB, lambda minute: {500: 9 * GIB}.get(minute, 3 * GIB if minute < 500 else GIB))


def past():
    lines = []
    for add in _deaths, _released, _limits:
        add(lines)
    return lines
