"""The forecast against a real failure to allocate."""

import pytest

from tests.support import needs
from tests.support.gpu_runs import FATAL, cuda_job

SMALL_POOL = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}


@pytest.mark.parametrize("name", [pytest.param("oom", marks=pytest.mark.whole_gpu), "oom-jax"])
def test_the_forecast_at_the_first_flag(launch, recording, name):
    module, behaviour = FATAL[name]
    needs.module(module)
    options = "--probe", "--interval=0.25", "--sustain=8", f"--record={recording}"
    running = launch.run(*cuda_job(behaviour, 45), options=options, env=SMALL_POOL)
    metrics = running.wait_for_metrics(lambda m: m.value("container_leaking", resource="gpu"))
    forecast = metrics.value("container_time_to_limit_seconds", resource="gpu")
    died = float(running.wait_for_output(r"out of memory at ([\d.]+)")[1])
    left = died - metrics.value("last_sample_timestamp_seconds")
    print(f"{behaviour}: forecast {forecast:.1f} s at the first flag, out of memory {left:.1f} s later")
    assert left > 10
    assert forecast == pytest.approx(left, rel=0.1)
    assert (running.wait(), "Verdict: leaking" in running.output()) == (1, True)
