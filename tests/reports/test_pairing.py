"""`compare` pairs only like with like."""

import pytest

from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions, TraceError
from memslope.reports.saved_runs import compare_files

CELLS = {"leaks": lambda row: 20 + row / 4, "flat": lambda _: 20, "brief": lambda row: 20 if row < 3 else ""}


@pytest.fixture
def compare(tmp_path):
    def run(*tables):
        paths = str(tmp_path / "before"), str(tmp_path / "after")
        for path, columns in zip(paths, tables, strict=True):
            rows = [
                [60 * row, *(CELLS.get(shape, lambda _: 9e9)(row) for shape in columns.values())] for row in range(120)
            ]
            with open(path, "w") as file:
                file.writelines(",".join(map(str, row)) + "\n" for row in [["seconds", *columns], *rows])
        return compare_files(paths, AnalysisSettings(), ReadOptions(), ())[0]

    return run


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"rss_gib": "leaks", "gpu_gib": "flat"}, {"gpu_gib": "flat"}, 'AFTER has nothing like "rss_gib"'),
        ({"rss_gib": "leaks"}, {"mem_percent": "leaks", "gpu_gib": "flat"}, 'AFTER has nothing like "rss_gib"'),
        ({"rss_gib": "leaks"}, {"swap_gib": "flat"}, 'AFTER has nothing like "rss_gib"'),
        ({"gpu_reserved_gib": "leaks"}, {"gpu_allocated_gib": "flat"}, 'AFTER has nothing like "gpu_reserved_gib"'),
        ({"rss_gib": "leaks", "gpu_gib": "leaks"}, {"rss_gib": "flat"}, 'AFTER has nothing like "gpu_gib"'),
        ({"rss_gib": "leaks"}, {"rss_gib": "flat", "gpu_gib": "leaks"}, 'BEFORE has nothing like "gpu_gib"'),
        ({"a_gib": "leaks", "b_gib": "flat"}, {"a_gib": "brief", "b_gib": "flat"}, 'too few samples of "a_gib"'),
        ({"rss_gib": "leaks"}, {"rss_gib": "flat", "trainer": "large"}, '"trainer" may be memory'),
        ({"gpu0_gib": "flat", "gpu1_gib": "leaks"}, {"gpu0_gib": "flat"}, 'AFTER has nothing like "gpu1_gib"'),
    ],
    ids=range(9),
)
def test_what_is_not_alike_is_refused(compare, before, after, cause):
    with pytest.raises(TraceError, match=cause):
        compare(before, after)


@pytest.mark.parametrize(
    ("before", "after", "outcome", "names"),
    [
        ({"rss_gib": "leaks", "gpu_gib": "flat"}, {"gpu_gib": "flat", "rss_gib": "flat"}, "fixed", {"rss_gib"}),
        ({"rss_gib": "leaks", "gpu_gib": "flat"}, {"rss_gib": "flat", "gpu_gib": "leaks"}, "worse", {"gpu_gib"}),
        ({"rss_gib": "flat", "gpu_gib": "flat"}, {"gpu_gib": "flat"}, "unchanged", {"gpu_gib"}),
        ({"rss_gib": "leaks"}, {"used_gib": "flat"}, "fixed", {"rss_gib", "used_gib"}),
    ],
    ids=range(4),
)
def test_like_is_paired_with_like(compare, before, after, outcome, names):
    result = compare(before, after)
    assert (result["outcome"], {result["before"]["name"], result["after"]["name"]}) == (outcome, names)
    assert any("names differ" in note for note in result["notes"]) == (len(names) > 1)


def test_what_the_first_run_left_out_is_noted(compare):
    result = compare({"rss_gib": "leaks", "trainer": "large"}, {"rss_gib": "flat"})
    assert result["notes"] == ['BEFORE: "trainer" may be memory, and was left out.']
