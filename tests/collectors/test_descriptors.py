"""A real process's open descriptors, on a clock that the test moves."""

import os

from tests.support.fake_proc import reading


def figures(watched, after):
    details = reading(watched.sample(after), scope="process").details
    return details.descriptors, details.descriptor_limit


def test_a_count_that_changes_is_fresh_in_every_sample_and_a_raised_limit_is_followed(watch):
    job = watch("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (200, 500))")
    first, limit = figures(job, after=0)
    assert limit == 200
    for opened in range(1, 100):
        job.run("os.dup(0)")
        assert figures(job, after=1) == (first + opened, 200)
    job.run("resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500)); os.dup(0)")
    assert figures(job, after=1) == (first + 100, 500)


def test_a_quiet_process_is_counted_seldom_until_it_changes(watch):
    job = watch()
    first, _ = figures(job, after=0)
    figures(job, after=100)
    job.run("os.dup(0)")
    assert [figures(job, after=1)[0] - first for _ in range(10)] == [0] * 9 + [1]
    job.run("os.dup(0)")
    assert figures(job, after=1)[0] == first + 2


def test_many_descriptors_are_listed_less_often_where_the_kernel_gives_no_count(watch, monkeypatch):
    job, stat = watch("for _ in range(900): os.dup(0)"), os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **how: stat("/proc/self/stat" if str(path).endswith("/fd") else path, **how)
    )
    first, _ = figures(job, after=0)
    job.run("os.dup(0)")
    assert [figures(job, after=0.1)[0] for _ in range(2)] == [first, first + 1]
