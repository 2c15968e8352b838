"""The tables of nvidia-smi, Weights & Biases and MLflow, each with the leak of test_tables.py."""

import json

import pytest

from memslope.importers.trace import TraceError
from tests.importers.test_tables import NVIDIA_TIME, RATE, check, table
from tests.support.live import GIB, MIB, the


def chart(x_axis, lines):
    """A chart's export. `lines` has the cell of each line, by its title."""
    titles = [x_axis[0], *(title + end for title in lines for end in ("", "__MIN", "__MAX"))]
    cells = [x_axis[1], *(cell for cell in lines.values() for _ in range(3))]
    return table(*(",".join(f'"{text}"' for text in row) for row in (titles, cells)))


def found(report):
    return {entry["name"]: (entry["verdict"], entry["resource"], entry["gpu"]) for entry in report["series"]}


def test_nvidia_smi_without_index_or_time(analyze):
    content = table("memory.used [MiB], memory.total [MiB]", "6000 MiB, 40960 MiB\n{mib} MiB, 81920 MiB")
    with pytest.raises(TraceError, match=r"repeat every 2 rows.*--series-count 2"):
        analyze(content, interval=60)
    series = analyze(content, interval=60, series_count=2)["series"]
    assert [(entry["gpu"], entry["limit_bytes"]) for entry in series] == [("1", 80 * GIB), ("0", 40 * GIB)]
    check(series[0])


def test_nvidia_smi_of_different_models_without_index(analyze):
    lines = f"{NVIDIA_TIME}.1, Tesla T4, 500\n{NVIDIA_TIME}.3, NVIDIA A100, 500\n{NVIDIA_TIME}.5, NVIDIA A100, {{mib}}"
    series = analyze(table("timestamp, name, memory.used [MiB]", lines))["series"]
    check(the(series, gpu="2"))
    assert len(series) == 3


def test_a_slow_poll_of_two_gpus_is_not_one_gpu(analyze):
    lines = "{at:%Y/%m/%d %H:%M}:00, {mib} MiB\n{at:%Y/%m/%d %H:%M}:02, 20000 MiB"
    with pytest.raises(TraceError, match="--series-count 2"):
        analyze(table("timestamp, memory.used [MiB]", lines))


def test_a_pause_in_nvidia_smis_log_makes_no_second_gpu(analyze):
    content = table("timestamp, memory.used [MiB]", lambda unix, row, **_: f"{unix + 9000 * (row // 30)}, 500 MiB")
    assert the(analyze(content)["series"])["gpu"] is None


def test_a_column_that_a_script_added_to_nvidia_smis(analyze):
    report = analyze(table("timestamp,memory.used [MiB],host_rss_mib", "{at},500 MiB,{mib}"))
    assert found(report) == {"host_rss_mib": ("leaking", "host", None), "GPU": ("stable", "gpu", None)}


def test_another_tables_used_memory_is_not_a_gpus(analyze):
    assert the(analyze(table("seconds,used_memory", "{s},{b}"))["series"])["resource"] == "host"


@pytest.mark.parametrize("run", ["with-cache", "free-disk-7", "lr 3e-4 - total 8 gpu", "Group: cpu limit"])
def test_a_runs_name_says_nothing_of_its_metric(analyze, run):
    name, other = f"{run} - system/proc.memory.rssMB", "baseline - system/proc.memory.rssMB"
    report = analyze(chart(("Relative Time (Process)", "{s}.5"), {other: "3000", name: "{mib}"}))
    assert found(report) == {name: ("leaking", "host", None), other: ("stable", "host", None)}
    check(report["series"][0])
    assert report["notes"] == []


def test_a_logged_metric_by_step(analyze):
    lines = {"dawn-12 - _step": "{row}", "dawn-12 - gpu_mem_gib": "{gib}", "dawn-12 - train/loss": "0.5"}
    content = chart(("Step", "{row}00"), lines)
    assert found(analyze(content)) == {"dawn-12 - gpu_mem_gib": ("leaking", "gpu", None)}
    assert the(analyze(content)["series"])["bytes_per_step"] == pytest.approx(0.9 * MIB)
    check(the(analyze(content, interval=60)["series"]))


def test_a_history_from_the_api(analyze):
    def line(s, unix, b, **_):
        return f"{s},{unix},{b},{b / (80 * GIB) * 100},{b},57,2048,12.5,30,{b}"

    gpu = "system.gpu.3.memoryAllocatedBytes"
    titles = [gpu, gpu.removesuffix("Bytes"), gpu.replace("gpu", "gpu.process"), "system.gpu.3.memory"]
    titles += ["system.proc.memory.rssMB", "system.proc.memory.percent", "system.memory", "system.network.recv"]
    report = analyze(table(",".join(["_runtime", "_timestamp", *titles]), line))
    assert found(report) == {gpu: ("leaking", "gpu", "3"), "system.proc.memory.rssMB": ("stable", "host", None)}
    assert report["series"][0]["limit_bytes"] == pytest.approx(80 * GIB)


@pytest.mark.parametrize("in_main_process", [True, False])
def test_the_machines_memory_counts_where_the_process_does_not_explain_it(analyze, in_main_process):
    def event(unix, mib, **_):
        rss = mib if in_main_process else 1024
        system = {"proc.memory.rssMB": rss, "proc.memory.percent": rss / 160, "memory_percent": 5 + mib / 160}
        return json.dumps({"_timestamp": unix} | {f"system.{key}": value for key, value in system.items()})

    leak = the(analyze(table("", event))["series"], verdict="leaking")
    assert leak["name"] == ("process" if in_main_process else "machine")


def mlflow_rows(form, runs=("a1",)):
    def line(unix, row, b, **_):
        values = {
            "system/system_memory_usage_megabytes": b / 1e6,
            "system/system_memory_usage_percentage": b / (16 * GIB) * 100,
            "system/gpu_1_memory_usage_megabytes": 30000,
            "system/gpu_1_utilization_percentage": row % 100,
            "system/disk_usage_megabytes": 5e5 + b / 1e5,
            "system/network_transmit_megabytes": b,
            "train_loss": 1 / (1 + row),
        }
        fields = ({"run": run, "key": key, "value": value} for run in runs for key, value in values.items())
        return "\n".join(form.format(ms=unix * 1000, step=row, **each) for each in fields)

    return line


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("run_id,key,value,step,timestamp", "{run},{key},{value},{step},{ms}"),
        (
            '"Run","Run ID","metric","step","timestamp","value"',
            '"free-cache","{run}","{key}","{step}","{ms}","{value}"',
        ),
        ("key,value,timestamp,run_uuid,step,is_nan", "{key},{value},{ms},{run},{step},0"),
    ],
    ids=["metric page", "chart", "database"],
)
def test_mlflow(analyze, header, form):
    report = analyze(table(header, mlflow_rows(form)))
    assert found(report) == {
        "system/system_memory_usage_megabytes": ("leaking", "host", None),
        "system/gpu_1_memory_usage_megabytes": ("stable", "gpu", "1"),
    }
    leak = report["series"][0]
    check(leak)
    assert (leak["limit_bytes"], leak["bytes_per_step"], report["gaps"]) == (pytest.approx(16 * GIB), None, [])


def test_mlflow_runs_stay_apart_and_a_key_can_be_picked(analyze):
    content = table("run_id,key,value,step,timestamp", mlflow_rows("{run},{key},{value},{step},{ms}", ("a1", "b2")))
    series = analyze(content, column=("system/system_memory_usage_megabytes",))["series"]
    assert {entry["name"][:2]: entry["slope_bytes_per_second"] for entry in series} == pytest.approx(
        {"a1": RATE, "b2": RATE}
    )
