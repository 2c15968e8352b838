import pytest

from memslope.analysis.analyzer import Analyzer
from tests.support.findings import GIB, MIB, device, figures, finding, group, play, process, total, worker


def shown_pids(findings):
    return {f.reading.subject.pid for f in findings.shown if f.reading.subject.scope == "process"}


def test_ranks_that_leak_together_share_one_forecast():
    def readings(t):
        return [total(4 * (GIB + t * MIB)), *(process(pid, GIB + t * MIB) for pid in range(1, 5))]

    last = play(Analyzer(30), 101, readings)[-1]
    assert last.verdict == "leaking"
    assert [f.seconds_to_limit for f in last.shown] == pytest.approx([(12 * 1024 - 400) / 4] * 5, rel=0.01)


def test_a_neighbour_under_the_same_limit_shortens_the_forecast():
    last = play(Analyzer(30), 101, lambda t: [total(t * MIB, occupied=15 * GIB + t * MIB)])[-1]
    assert last.shown[0].seconds_to_limit == pytest.approx(924, rel=0.01)


def two_containers(shared, a=lambda t: 30 * t, b=lambda t: 90 * t):
    def readings(t):
        sizes = {"a": a(t) * MIB, "b": b(t) * MIB}
        for name, size in sizes.items():
            reading = total(size, occupied=sum(sizes.values()) if shared else size)
            yield reading._replace(key=name, subject=reading.subject._replace(container=name))

    return lambda t: list(readings(t))


def test_containers_that_grow_under_one_limit_meet_it_together():
    history = play(Analyzer(30), 121, two_containers(shared=True))
    assert [f.seconds_to_limit for f in history[-1].shown] == pytest.approx([(16384 - 14400) / 120] * 2)
    assert [(findings.risk, findings.shown[0].limit) for findings in (history[95], history[-1])] == [
        ("warning", 16 * GIB),
        ("critical", 16 * GIB),
    ]
    apart = play(Analyzer(30), 121, two_containers(shared=False))[-1]
    assert [f.seconds_to_limit for f in apart.shown] == pytest.approx([12784 / 30, 5584 / 90])


def test_a_brief_rise_of_one_container_does_not_shorten_the_forecast_of_anothers_leak():
    readings = two_containers(True, a=lambda t: 10_000 + t, b=lambda t: 500 + 15 * max(0, t - 1000))
    last = play(Analyzer(120), 1060, readings)[-1]
    assert (finding(last, "b").assessment.verdict, last.risk) == ("growing", "warning")
    assert finding(last, "a").seconds_to_limit == pytest.approx(16384 - 11059 - 1385, rel=0.02)


@pytest.mark.parametrize(("own", "verdict"), [(False, "stable"), (True, "leaking")])
def test_a_device_sets_the_verdict_only_as_the_jobs_own(own, verdict):
    analyzer = Analyzer(30, will_finish=True)
    last = play(analyzer, 100, lambda t: [total(GIB), device(t * 10 * MIB, own)])[-1]
    assert (last.verdict, analyzer.finish().verdict) == (verdict, verdict)
    assert finding(last, "device/0").assessment.verdict == "leaking"


def test_a_neighbours_past_growth_is_not_inherited_with_the_device():
    history = play(Analyzer(30), 120, lambda t: [total(GIB), device(min(t, 100) * 10 * MIB, own=t >= 100)])
    assert {findings.verdict for findings in history} == {"unknown", "stable"}


def test_a_series_survives_a_short_outage_of_its_source():
    history = play(Analyzer(30), 100, lambda t: [total(GIB), *([] if 70 <= t < 99 else [process(1, t * MIB, gpu="0")])])
    assert shown_pids(history[80]) == set()
    assert finding(history[-1], "1/0").assessment.verdict == "leaking"


def test_the_cap_keeps_the_leaking_then_gpu_users_then_the_largest():
    def readings(t):
        small = [process(1, t * MIB), process(2, MIB), process(2, MIB, gpu="0")]
        return [total(GIB), *small, *(process(pid, pid * GIB) for pid in range(3, 50))]

    last = play(Analyzer(30, cap=4), 60, readings)[-1]
    assert shown_pids(last) == {1, 2, 48, 49}
    assert (len(last.shown), len(last.folded)) == (6, 45)


@pytest.mark.parametrize(("size", "swing"), [(GIB, 200 * MIB), (4 * MIB, 8 * MIB)])
def test_near_equals_do_not_trade_places(size, swing):
    history = play(Analyzer(30, cap=1), 20, lambda t: [process(pid, size + (t + pid) % 2 * swing) for pid in (1, 2)])
    assert len({frozenset(shown_pids(findings)) for findings in history}) == 1


@pytest.mark.parametrize(("size", "later"), [(GIB, 1400 * MIB), (4 * MIB, 32 * MIB)])
def test_a_clearly_larger_process_takes_the_place(size, later):
    history = play(Analyzer(30, cap=1), 4, lambda t: [process(1, size), process(2, later if t > 1 else MIB)])
    assert [shown_pids(findings) for findings in history] == [{1}, {1}, {2}, {2}]


def test_a_process_seen_once_gets_no_series():
    history = play(Analyzer(30), 5, lambda t: [process(1, GIB), process(100 + t, GIB), *[process(2, GIB)] * (t > 1)])
    assert [shown_pids(findings) for findings in history] == [{1, 100}, {1}, {1}, {1, 2}, {1, 2}]


def test_workers_that_grow_no_more_than_the_last_epochs_are_no_leak():
    history = play(Analyzer(10), 300, lambda t: [group(0), worker(100 + t // 60, GIB + t % 60 * 5 * MIB)])
    assert "leaking" not in {findings.verdict for findings in history[60:]}


def test_respawning_workers_do_not_make_the_analyzer_grow():
    analyzer = Analyzer(30, will_finish=True)
    play(analyzer, 3000, lambda t: [total(GIB), group(MIB), worker(100 + t // 3, GIB), process(5000 + t // 3, MIB)])
    assert len(analyzer._series) == 4
    assert len(analyzer._ended) <= 64


def test_a_finished_run_fits_the_sustain_and_ignores_the_teardown():
    analyzer = Analyzer(600, will_finish=True)
    live = play(
        analyzer, 32, lambda t: [total(t * 500 * MIB if t < 30 else 0), *[process(1, t * 500 * MIB)] * (t < 30)]
    )
    assert "leaking" not in {findings.verdict for findings in live}
    final = analyzer.finish()
    for found in final.shown:
        assert (found.assessment.verdict, found.reading.bytes) == ("leaking", 29 * 500 * MIB)
        assert found.assessment.slope == pytest.approx(500 * MIB)
        assert found.seconds_to_limit == pytest.approx(16 * 1024 / 500 - 29, abs=0.1)
    assert len(final.shown) == 2


def test_a_rank_that_leaked_and_died_early_is_remembered():
    analyzer = Analyzer(30, will_finish=True)
    play(analyzer, 600, lambda t: [process(1, t * 10 * MIB) if t < 100 else process(100 + t // 3, GIB)])
    assert finding(analyzer.finish(), "1/None").assessment.verdict == "leaking"


def test_repeats_from_a_source_that_hangs_do_not_clear_a_leak():
    analyzer = Analyzer(30, will_finish=True)
    last = play(analyzer, 200, lambda t: [device(min(t, 100) * 10 * MIB, own=True)._replace(stale=t > 100)])[-1]
    assert (last.verdict, analyzer.finish().verdict) == ("leaking", "leaking")


def test_the_doubtful_part_of_a_bound_is_shown_but_not_assessed():
    def readings(t):
        return [total(GIB + t * GIB)._replace(basis="upper-bound", doubtful=t * GIB) if t < 99 else total(0)]

    analyzer = Analyzer(30, will_finish=True)
    assert "leaking" not in {findings.verdict for findings in play(analyzer, 100, readings)}
    final = finding(analyzer.finish(), "host").reading
    assert (final.bytes, final.basis) == (99 * GIB, "upper-bound")


@pytest.mark.parametrize(("replaced", "verdict"), [(False, "leaking"), (True, "stable")])
def test_a_worker_that_died_leaking_counts_unless_another_took_over(replaced, verdict):
    def readings(t):
        workers = [worker(2, t * 10 * MIB)] if t < 100 else [worker(3, MIB)] * replaced
        return [group(0), *workers]

    analyzer = Analyzer(30, will_finish=True)
    play(analyzer, 200, readings)
    assert analyzer.finish().verdict == verdict


def in_a_pool(live, pool=300 * MIB, outside=0):
    size = pool + outside
    inside = process(1, size, gpu="0")._replace(details=figures(jax_allocated=int(live), jax_limit=pool))
    return [inside, device(size, own=True)]


@pytest.mark.parametrize(
    ("pool", "then", "waited", "verdict"),
    [(300, 300, 10, "leaking"), (300, 300, 60, "stable"), (900, 300, 10, "stable"), (300, 150, 10, "stable")],
    ids=["waits", "survives", "has-room", "frees"],
)
def test_tensors_that_fill_their_pool_have_not_levelled_off_until_the_job_survives_it(pool, then, waited, verdict):
    history = play(Analyzer(8), 30 + waited, lambda t: in_a_pool((10 * (t + 1) if t < 30 else then) * MIB, pool * MIB))
    assert (history[29].verdict, history[-1].verdict) == ("leaking", verdict)


@pytest.mark.parametrize("limit", [200, 301])
def test_any_other_memory_levels_off_at_its_limit_as_anywhere(limit):
    history = play(Analyzer(8), 40, lambda t: [total(min(t + 1, 30) * 10 * MIB, limit=limit * MIB)])
    assert (history[29].verdict, history[-1].verdict) == ("leaking", "stable")


@pytest.mark.parametrize("sustain", [8, 600])
def test_a_pools_forecast_is_not_lost_to_a_creep_around_it(sustain):
    findings = play(Analyzer(sustain), 30, lambda t: in_a_pool(t * 100 * MIB, 9000 * MIB, t * 5 * MIB))[-1]
    assert [found.seconds_to_limit for found in findings.shown] == pytest.approx([61, 61], abs=1)
