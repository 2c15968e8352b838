"""Which accounts are of one death."""

from memslope.analysis.death_reports import DeathReport, in_watched_jobs, merge_reports
from memslope.analysis.job_limits import own_limit
from memslope.model.deaths import DeathSummary
from memslope.model.events import DeathKind
from memslope.model.history import Container, GpuRun, Job, PastDeath, gpu_hours

TRAINER = Container(Job("", "ml", "ft", "Job"), "ft-0", "trainer")


def report(source, time, lag=0, kind=DeathKind.OOM_KILL, **fields):
    return DeathReport(
        PastDeath(TRAINER, DeathSummary(time, kind, container="trainer", **fields)), source, lag, lag > 0
    )


def merged(*reports):
    return sorted((each.death.summary.time, each.death.summary.pid) for each in merge_reports(reports))


def test_two_workers_killed_at_once_are_two_deaths_from_any_number_of_exporters():
    reports = [report(source, 100, pid=pid) for source in ("sidecar", "controller") for pid in (7, 8)]
    assert merged(*reports) == [(100, 7), (100, 8)]


def test_new_words_from_one_exporter_are_no_new_death():
    [death] = merge_reports([report("sidecar", 100, pid=7, certain=False), report("sidecar", 101, pid=7)])
    assert death.death.summary.certain


def test_a_fast_crash_loop_of_which_the_sidecar_saw_a_part():
    reports = [report("controller", time) for time in (102, 114, 127)] + [
        report("sidecar", 112, pid=7, explanation="x")
    ]
    assert merged(*reports) == [(102, None), (112, 7), (127, None)]


def test_other_kinds_and_other_ranks_are_other_deaths():
    assert (
        len(merged(report("a", 100, rank=0), report("b", 100, rank=1), report("c", 100, kind=DeathKind.GPU_OOM))) == 3
    )


def test_a_restart_after_a_back_off_is_of_the_kill_before_it_and_not_the_one_after():
    kills = report("controller", 100, pid=7), report("controller", 460, pid=8)
    assert merged(*kills, report("restart", 400, lag=480), report("restart", 760, lag=480)) == [(100, 7), (460, 8)]


def test_a_death_goes_to_the_job_that_its_pod_was_watched_under():
    watched = TRAINER._replace(job=Job("", "ml", "ft-0", "Pod"))
    assert in_watched_jobs([report("controller", 100)], [watched])[0].death.container == watched


def test_gpu_hours_that_ran_at_several_deaths_count_once():
    def death(hour, started):
        return report("a", 3600 * hour).death._replace(gpu_runs=[GpuRun("ft-0", 3600 * started, 8)])

    assert gpu_hours([death(2, 0), death(3, 0), death(5, 4)]) == 8 * (3 + 1)
    assert gpu_hours([report("a", 100).death]) is None


def test_a_nodes_memory_is_no_limit():
    written = [2**33, 1500 * 2**20, 3 * 10**9 // 4096 * 4096]
    assert [own_limit(limit, {2**39}) for limit in (*written, 2**39, 527_958_732 * 1024)] == [*written, None, None]
