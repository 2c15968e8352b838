"""Builds input series, with one sample a minute, and runs `promtool test rules` of Prometheus 2 and 3 on them."""

import json
import subprocess

from tests.support import needs
from tests.support.live import ROOT

MIB, GIB, HOUR = 2**20, 2**30, 3600
MINUTES = 90


def series(name, value, start=0, end=MINUTES, **labels):
    """`value` is a number, or a function of the minute that may give None."""
    values = [
        (value(minute) if callable(value) else value) if start <= minute < end else None for minute in range(MINUTES)
    ]
    # Prometheus marks the end of a series at the first scrape that lacks it.
    samples = [
        "_" if now is None and before is None else "stale" if now is None else repr(float(now))
        for before, now in zip([None, *values], values, strict=False)
    ]
    selector = ",".join(f"{label}={json.dumps(str(text))}" for label, text in labels.items())
    return [{"series": f"{name}{{{selector}}}", "values": " ".join(samples)}]


def of_pod(pod="ft-0", workload="ft", **extra):
    return {
        "job": "memslope-sidecar",
        "namespace": "ml",
        "pod": pod,
        "workload": workload,
        "workload_kind": "Job",
    } | extra


def agent(pod="ft-0", workload="ft", **extra):
    """A sidecar that works, in a pod without GPUs."""
    labels = of_pod(pod, workload, **extra)
    target = {name: value for name, value in labels.items() if not name.startswith("workload")}
    return [
        *series("up", 1, **target),
        *series("memslope_source_up", 1, source="procfs", **labels),
        *series("memslope_source_up", 0, source="nvml", **labels),
        *series("memslope_source_gap", 1, source="nvml", reason="off", severity="absent", **labels),
    ]


def issue(reason, severity, **labels):
    return series("memslope_source_gap", 1, source="nvml", reason=reason, severity=severity, **of_pod(**labels))


def growth(scope="container", leaking=1, slope=1.2 * GIB / HOUR, left=3 * HOUR, onset=300, **labels):
    """The series that a sidecar of release 0.1.0 exports for one growing memory. Today's add `judgement`."""
    labels = of_pod(container="trainer", resource="host") | labels
    figures = {
        "leaking": leaking,
        "verdict": lambda minute: (
            None if (now := leaking(minute) if callable(leaking) else leaking) is None else 2 + now
        ),
        "slope_bytes_per_second": slope,
        "time_to_limit_seconds": left,
        "growth_onset_timestamp_seconds": onset,
    }
    return [one for name, value in figures.items() for one in series(f"memslope_{scope}_{name}", value, **labels)]


def judgement(risk, trusted, **labels):
    """What today's agents add to `growth`."""
    labels = of_pod(container="trainer", resource="host") | labels
    trust = series("memslope_container_forecast_trusted", trusted, **labels)
    return series("memslope_container_risk", risk, **labels) + trust


def judged(risk, trusted, leaking=1, left=3 * HOUR, **labels):
    """One growing memory, from today's agent."""
    return growth(leaking=leaking, left=left, **labels) + judgement(risk, trusted, **labels)


def descriptors(risk, trusted, leaking=1, left=3 * HOUR, **span):
    """A process that opens 600 descriptors an hour."""
    process = of_pod(container="trainer", resource="fds", pid=7, process="train.py", role="rank", rank=3) | span
    figures = {"fds_slope_per_second": 600 / HOUR, "open_fds": 900, "max_fds": 1024}
    return [
        *growth(leaking=leaking, slope=None, left=left, resource="fds", **span),
        *judgement(risk, trusted, resource="fds", **span),
        *(one for name, value in figures.items() for one in series(f"memslope_container_{name}", value, **process)),
    ]


def suspect(slope=1.2 * GIB / HOUR, **labels):
    """The agent's choice of the process most to blame. Sidecars of release 0.1.0 do not export it."""
    labels = of_pod(container="trainer", resource="host") | labels
    return series("memslope_container_suspect_slope_bytes_per_second", slope, **labels)


def expect(expression, minute, *samples):
    """Each sample is its labels and its value."""
    expected = [
        {"labels": "{" + ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items()) + "}", "value": value}
        for labels, value in samples
    ]
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": expected}


def check(directory, rules, inputs, expressions=(), alerts=()):
    (directory / "rules.json").write_text(json.dumps(rules))
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": expressions, "alert_rule_test": alerts}
    (directory / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [case]}))
    promtools = needs.program("promtool"), needs.program(str(ROOT / ".venv/engines/bin/promtool"))
    commands = [[promtool, "test", "rules", directory / "test.json"] for promtool in promtools]
    runs = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for line in commands]
    outputs = [(run.communicate()[0], run) for run in runs]
    for output, run in outputs:
        assert run.returncode == 0, f"{run.args[0]}: {output}"
