import json
import os
import subprocess
import sys

import pytest

from memslope.importers.prometheus import parse_series
from memslope.importers.trace import ReadOptions, TraceError
from tests.support.live import GIB, MIB, the

T0 = 1_700_000_000


def test_mprof_with_children_and_a_cut_last_line(analyze):
    lines = [f"MEM {100 + n}.500000 {T0 + n / 10}\nCHLD 0 50.0 {T0 + n / 10}\n" for n in range(300)]
    report = analyze(
        "CMDLINE /bin/python train.py --token hunter2\n" + "".join(lines) + "FUNC f 1 2 3 4\nMEM 401.5 17000"
    )
    assert {s["name"]: s["verdict"] for s in report["series"]} == {"train.py": "leaking", "train.py child 0": "stable"}
    assert report["series"][0]["slope_bytes_per_second"] == pytest.approx(10 * MIB, rel=0.01)
    assert "hunter2" not in json.dumps(report)


def matrix(*series):
    result = [
        {"metric": labels, "values": [[T0 + t, str(curve(t))] for t in range(0, end, 30)]}
        for labels, curve, end in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}, indent=1)


def test_prometheus_units_and_limits_come_from_the_metric_names(analyze):
    pod, gpu = {"namespace": "ml", "pod": "t-0", "container": "c"}, {"gpu": "2", "exported_pod": "t-0", "pod": "dcgm"}
    report = analyze(
        matrix(
            ({"__name__": "container_memory_rss", **pod}, lambda t: GIB + t * MIB, 7200),
            ({"__name__": "container_memory_cache", **pod}, lambda t: t * MIB, 7200),
            ({"__name__": "container_spec_memory_limit_bytes", **pod, "container": "other"}, lambda t: GIB, 7200),
            ({"__name__": "container_spec_memory_limit_bytes", **pod}, lambda t: 16 * GIB, 7200),
            ({"__name__": "DCGM_FI_DEV_FB_USED", **gpu}, lambda t: "NaN" if t == 60 else 1024, 7200),
            ({"__name__": "DCGM_FI_DEV_FB_FREE", **gpu}, lambda t: 3072, 7200),
        )
    )
    found = [(s["name"], s["resource"], s["gpu"], s["verdict"], s["limit_bytes"]) for s in report["series"]]
    assert found == [("ml/t-0/c", "host", None, "leaking", 16 * GIB), ("t-0", "gpu", "2", "stable", 4 * GIB)]


def test_a_dead_containers_repeated_last_value_is_no_recovery(analyze):
    first = {"container": "c", "id": "/a"}, lambda t: GIB + min(t, 720) * 10 * MIB, 1020
    second = {"container": "c", "id": "/b"}, lambda t: "NaN" if t < 800 else GIB, 1500
    found = {s["name"]: s["verdict"] for s in analyze(matrix(first, second))["series"]}
    assert found == {"c (start 1)": "leaking", "c (start 2)": "stable"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (matrix(({"uri": "/"}, lambda t: 4, 300)), "--unit"),
        (matrix(({"__name__": "node_memory_MemFree_bytes"}, lambda t: GIB, 300)), "no memory in use"),
        (matrix(), "matched no samples"),
        (matrix(({}, lambda t: GIB, 300))[:-40], "cut off"),
        ('{"status":"success","data":{"resultType":"vector","result":[]}}', "range query"),
        ('{"status":"error","errorType":"bad_data","error":"parse error"}', "refused the query: parse error"),
        ('{"resultType":"matrix","result":[{"metric":{},"values":[[1]]}]}', "not the answer"),
        ('{"_runtime": 1, "loss": 0.5}\n', "no memory metrics"),
    ],
    ids=range(8),
)
def test_refusals(analyze, content, cause):
    with pytest.raises(TraceError, match=cause):
        analyze(content)


def wandb_lines(**curves):
    events = (
        {"_timestamp": T0 + t, **{f"system.{key.replace('_', '.')}": curve(t) for key, curve in curves.items()}}
        for t in range(0, 7200, 30)
    )
    return "".join(json.dumps(event) + "\n" for event in events)


def test_wandb_sizes_with_their_limits(analyze):
    lines = wandb_lines(
        proc_memory_rssMB=lambda t: 1000 + t,
        proc_memory_availableMB=lambda t: 15384 - t,
        gpu_0_memory=lambda t: t / 72,
        gpu_0_memoryAllocated=lambda t: 25,
        gpu_0_memoryAllocatedBytes=lambda t: 20 * GIB,
    )
    host, gpu = analyze(lines + '{"_timestamp": 17')["series"]
    assert (host["verdict"], host["slope_bytes_per_second"], host["limit_bytes"]) == ("leaking", MIB, 16 * GIB)
    assert (gpu["verdict"], gpu["bytes"], gpu["limit_bytes"]) == ("stable", 20 * GIB, 80 * GIB)


def test_a_percentage_gets_a_verdict_and_a_forecast_but_no_size(analyze):
    series = the(analyze(wandb_lines(gpu_0_memoryAllocated=lambda t: 20 + t / 360))["series"])
    assert (series["verdict"], series["bytes"], series["slope_bytes_per_second"], series["limit_bytes"]) == (
        "leaking",
        None,
        None,
        None,
    )
    assert (series["slope_percent_per_hour"], series["seconds_to_limit"]) == pytest.approx((10, 6 * 3600), rel=0.01)


OFFLINE_RUN = """
import time, wandb
with wandb.init(mode="offline", settings=wandb.Settings(x_stats_sampling_interval=0.25, x_disable_meta=True)) as run:
    kept, start = [], time.monotonic()
    for step in range(240):
        kept.append(b"x" * 2**20)
        run.log({"text": "y" * (50_000 if step % 40 == 0 else 10)})
        time.sleep(max(0, start + step / 20 - time.monotonic()))
"""


def test_a_real_offline_wandb_run(analyze, tmp_path, monkeypatch):
    quiet = {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline", "WANDB_SILENT": "true"}
    subprocess.run([sys.executable, "-c", OFFLINE_RUN], cwd=tmp_path, env=os.environ | quiet, check=True)
    [path] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    content = path.read_bytes()
    whole, cut = analyze(content), analyze(content[: content.index(b"y" * 9999, len(content) // 2) + 5000])
    series = the(whole["series"], resource="host")
    assert (series["verdict"], whole["notes"]) == ("leaking", [])
    assert series["slope_bytes_per_second"] == pytest.approx(20 * MIB, rel=0.2)
    assert 0 < the(cut["series"], resource="host")["bytes"] < series["bytes"]
    assert "cut off" in cut["notes"][0]["message"]
    monkeypatch.setitem(sys.modules, "wandb.proto.wandb_internal_pb2", None)
    with pytest.raises(TraceError, match=r"\[wandb\] extra"):
        analyze(content)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([{"_timestamp": (T0 + t) * 1000, "system.proc.memory.rssMB": 100 + t} for t in range(60)], indent=1),
        json.dumps([{"metric": {"__name__": "x_bytes"}, "values": [[(T0 + t) * 1000, t * MIB] for t in range(60)]}]),
        "".join(f"MEM {100 + t} {(T0 + t) * 1000}\r" for t in range(60)),
    ],
    ids=["wandb", "prometheus", "mprof"],
)
def test_unix_times_in_milliseconds(analyze, content):
    assert the(analyze(content)["series"])["slope_bytes_per_second"] == pytest.approx(MIB, rel=0.001)


def test_a_native_histogram_beside_the_memory_series_is_passed_over():
    histogram = {"metric": {"__name__": "latency"}, "histograms": [[0, {"count": "1"}]]}
    memory = {"metric": {"__name__": "container_memory_rss"}, "values": [[t, str(2**30)] for t in range(20)]}
    assert len(parse_series([histogram, memory], ReadOptions()).traces) == 1
