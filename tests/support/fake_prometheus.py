"""Canned answers to the controller's queries. tests/controller/test_fleet.py runs the queries on a real Prometheus."""

import time
from typing import NamedTuple
from urllib.parse import parse_qs

from memslope.reports.death_summaries import to_labels
from tests.support.fleet import serve

MIB = 2**20


class AgentState(NamedTuple):
    """What one pod's agent exports."""

    uid: str
    workload: str
    onset: float | None  # None if the pod does not leak.
    oom_time: float | None
    risk: int | None = 2  # None for a sidecar of release 0.1.0.


class FakePrometheus:
    def __init__(self):
        self.agents = {}  # AgentState by namespace and pod.
        self.deaths = {}  # Lists of DeathSummary, likewise.
        self.down = False
        self.frozen_at = None  # The time of the agents' last sample, if they have stopped sampling.
        self._server = serve(self._answer)
        self.url = self._server.url

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        if self.down:
            return 500, b"down"
        form = parse_qs(request.body.decode())
        now = float(form["time"][0]) if "time" in form else time.time()
        result = [
            {"metric": labels, "value": [now, str(value)]} for labels, value in self._query(form["query"][0], now)
        ]
        return 200, {"status": "success", "data": {"result": result}}

    def _query(self, query, now):
        if query == "vector(time())":
            return [({}, now)]
        if query.startswith("label_replace(count"):
            jobs = {(namespace, agent.workload) for (namespace, _), agent in self.agents.items()}
            return [({"of": "jobs"}, len(jobs))] if jobs else []
        if "container_death" in query:
            name = {"__name__": "memslope_container_death_timestamp_seconds"}
            return [
                (name | {"namespace": namespace, "pod": pod} | to_labels(death), death.time)
                for (namespace, pod), deaths in self.deaths.items()
                for death in deaths
            ]
        series = [one for key, agent in list(self.agents.items()) for one in self._series(*key, agent, now)]
        verdicts = [(labels, value) for labels, value in series if labels["__name__"] == "memslope_container_leaking"]
        if query.startswith("timestamp("):
            return [(labels, now) for labels, _ in verdicts]
        if query.startswith("group by") and "container_leaking" in query:
            return [(labels, 1) for labels, leaking in verdicts if leaking]
        return series if "pod_info" in query else []

    def _series(self, namespace, pod, agent, now):
        def series(name, value, **labels):
            return {"__name__": f"memslope_{name}", "namespace": namespace, "pod": pod, **labels}, value

        host = {"resource": "host", "container": "trainer"}
        yield series("pod_info", 1, uid=agent.uid)
        yield series("source_up", 1, source="procfs")
        yield series("last_sample_timestamp_seconds", self.frozen_at or now)
        yield series("container_leaking", int(agent.onset is not None), **host)
        if agent.onset is not None:
            yield series("container_slope_bytes_per_second", MIB, **host)
            yield series("container_growth_onset_timestamp_seconds", agent.onset, **host)
            yield series("container_time_to_limit_seconds", agent.oom_time - now, **host)
            yield series("container_suspect_slope_bytes_per_second", MIB, process="train.py", pid="41", **host)
            if agent.risk is not None:
                yield series("container_risk", agent.risk, **host)
                yield series("container_forecast_trusted", int(agent.risk == 2), **host)
