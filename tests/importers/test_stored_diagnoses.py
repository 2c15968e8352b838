"""Diagnoses in a saved range query go to the series and the growth that they were of."""

import json

import pytest

from memslope.importers.trace import TraceError
from tests.support.live import GIB, MIB, memslope, select, the

T0, END = 1_700_000_000, 7200
PLACE = {"namespace": "ml", "pod": "t-0", "container": "trainer", "resource": "host"}
OBJECTS = "retained-objects"
LINE = {"file": "train.py", "line": 88, "function": "validate"}
TRAINER = {"pid": "7", "process": "train.py", "role": "main"}


def series(name, curve, start=0, end=END, **labels):
    values = [[T0 + t, str(curve(t))] for t in range(start, end, 30)]
    return {"metric": {"__name__": f"memslope_{name}", **PLACE, **labels}, "values": values}


def memory(scope="container", rate=MIB, **labels):
    return series(f"{scope}_memory_bytes", lambda t: GIB + t * rate, **labels)


def cause(scope, cause=OBJECTS, start=900, **labels):
    return series(f"{scope}_cause", lambda t: 1, start, cause=cause, **labels)


def info(start=900, **labels):
    return series("container_diagnosis_info", lambda t: 1, start, **labels)


def named(holder="rows", **labels):
    texts = {"cause": OBJECTS, "holder": holder, "code_location": "train.py:88 in validate", "next_step": "Clear it."}
    return info(**texts | {"evidence": f"train.py:88 in validate keeps dicts, held by `{holder}`"} | labels)


def saved(*result):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def holders(report):
    return {entry["pid"]: entry["holder"] for entry in report["series"]}


def test_a_diagnosis_is_carried_whole_and_is_not_taken_for_memory(analyze):
    others = series("container_risk", lambda t: 1), series("container_processes", lambda t: 2)
    parts = memory("process", **TRAINER), cause("process", **TRAINER)
    report = analyze(saved(memory(), named(), cause("container"), *parts, *others))
    assert [entry["scope"] for entry in report["series"]] == ["process", "container"]
    for entry in report["series"]:
        found = entry["cause"], entry["holder"], entry["location"], entry["next_step"], entry["likely_causes"]
        assert found == (OBJECTS, "rows", LINE, "Clear it.", [])
        assert entry["evidence"][-1] == "train.py:88 in validate keeps dicts, held by `rows`"
    assert [note["message"].partition(":")[0] for note in report["notes"]] == ["not analyzed"]


def test_diagnoses_alone_are_refused(analyze):
    with pytest.raises(TraceError, match=r"no memory in use, only .memslope_container_diagnosis_info"):
        analyze(saved(named()))


@pytest.mark.parametrize(
    "other", [{"container": "logger"}, {"resource": "shm"}, {"gpu": "1"}, {"namespace": "b"}, {"instance": "b"}]
)
def test_it_stays_with_its_own_container_and_memory(analyze, other):
    here = {"resource": "gpu", "gpu": "0"}
    there = here | other
    elsewhere = memory(rate=2 * MIB, **there), memory("process", **TRAINER, **there)
    report = analyze(saved(memory(**here), named(**here), *elsewhere, cause("process", **TRAINER, **there)))
    assert len(report["series"]) == 3
    entry = the(report["series"], holder="rows")
    assert (entry["scope"], entry["slope_bytes_per_second"]) == ("container", pytest.approx(MIB))


def test_a_device_has_the_diagnosis_of_the_container_that_it_stands_in_for(analyze):
    gpu = {"resource": "gpu", "gpu": "0"}
    report = analyze(saved(memory(**gpu), named(**gpu), memory("device", **gpu), cause("device", **gpu)))
    assert the(report["series"], scope="device")["holder"] == "rows"


@pytest.mark.parametrize(
    ("second", "rate", "its_cause", "expected"),
    [
        ("train.py", MIB, OBJECTS, {7: "rows", 8: "rows"}),
        ("train.py", MIB / 4, OBJECTS, {7: "rows", 8: None}),
        ("serve.py", MIB / 4, OBJECTS, {7: "rows", 8: None}),
        ("serve.py", MIB, OBJECTS, {7: None, 8: None}),
        ("serve.py", MIB, "native-heap", {7: "rows", 8: None}),
    ],
)
def test_a_process_gets_the_holder_only_if_it_is_surely_its_own(analyze, second, rate, its_cause, expected):
    other = {"pid": "8", "process": second, "role": "main"}
    first = memory("process", **TRAINER), cause("process", **TRAINER)
    report = analyze(
        saved(memory(), named(), *first, memory("process", rate, **other), cause("process", its_cause, **other))
    )
    assert holders(report) == {None: "rows", **expected}
    assert the(report["series"], pid=8)["cause"] == its_cause


@pytest.mark.parametrize(("kind", "role"), [("workers", "worker"), ("children", "other")])
def test_a_group_and_its_members_share_the_holder_and_their_parent_does_not(analyze, kind, role):
    group, member = TRAINER | {"group": kind}, {"pid": "9", "process": "load.py", "role": role}
    parts = memory("group", **group), cause("group", **group), memory("process", **member), cause("process", **member)
    report = analyze(saved(memory(), named(), *parts, memory("process", **TRAINER)))
    found = {(entry["scope"], entry["pid"]) for entry in select(report["series"], holder="rows")}
    assert found == {("container", None), ("group", 7), ("process", 9)}


def test_each_process_keeps_the_holder_of_its_own_time(analyze):
    before, after = {"end": 3600, **TRAINER}, {"start": 3600, **TRAINER, "pid": "8"}
    parts = memory("process", **before), cause("process", **before), memory("process", **after)
    stored = named("old", end=3600), named("new", start=4500), cause("process", **after | {"start": 4500})
    assert holders(analyze(saved(memory(), *parts, *stored))) == {None: "new", 7: "old", 8: "new"}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ({"likely": "native-heap"}, (OBJECTS, "rows", LINE)),
        ({"cause": OBJECTS, "holder": "rows"}, (OBJECTS, "rows", LINE)),
        ({"cause": OBJECTS, "holder": "cache"}, (OBJECTS, "cache", None)),
        ({"cause": "native-heap"}, ("native-heap", None, None)),
    ],
)
def test_the_latest_cause_counts_with_the_line_of_an_earlier_one_that_agrees(analyze, later, expected):
    stored = info(end=1500, likely="native-heap, x"), named(start=1500, end=6000), info(6000, **later)
    entry = the(analyze(saved(memory(), *stored))["series"])
    assert (entry["cause"], entry["holder"], entry["location"]) == expected


def test_what_the_agent_made_of_the_teardown_does_not_count(analyze):
    falls = series("container_memory_bytes", lambda t: GIB + t * MIB if t < END - 60 else GIB / 2)
    report = analyze(saved(falls, named(end=END - 60), info(END - 60, cause="native-heap")))
    assert the(report["series"])["holder"] == "rows"


@pytest.mark.parametrize(("again", "verdict"), [(0, "stable"), (MIB, "leaking")])
def test_the_cause_of_growth_that_has_ended_is_a_note(analyze, again, verdict):
    curve = series("container_memory_bytes", lambda t: GIB + (t * MIB if t < 3600 else (t - 3600) * again), end=14400)
    report = analyze(saved(curve, named(end=4500)))
    entry = the(report["series"])
    assert (entry["verdict"], entry["cause"], entry["holder"]) == (verdict, None, None)
    assert the(report["notes"])["message"].endswith("keeps dicts, held by `rows`")


def test_a_leak_of_descriptors_is_a_note(analyze):
    report = analyze(saved(memory(), named("files", resource="fds", cause="open-handles")))
    assert the(report["series"])["cause"] is None
    assert "descriptors, which are not analyzed: open-handles: train.py:88" in the(report["notes"])["message"]


def test_likely_causes_replace_the_usual_guesses(analyze):
    stored = info(likely="worker-copy-on-write, from-the-future", next_step="Try this.")
    report = analyze(saved(memory(), memory("process", **TRAINER), stored))
    for entry in report["series"]:
        tests = {each["cause"]: each["test"] for each in entry["likely_causes"]}
        assert (list(tests), entry["next_step"]) == (["worker-copy-on-write", "from-the-future"], "Try this.")
        assert "num_workers=0" in tests["worker-copy-on-write"]
        assert "does not know" in tests["from-the-future"]


def test_a_targets_own_label_is_no_holder(analyze):
    report = analyze(saved(memory(holder="team-a"), info(cause="native-heap", holder="team-a")))
    assert (the(report["series"])["cause"], the(report["series"])["holder"]) == ("native-heap", None)


def test_unknown_and_hostile_labels_stay_text(tmp_path):
    text = "<script>{0}\x1b[2J\nmemslope: forged " + "x" * 100_000
    labels = dict.fromkeys(("evidence", "holder", "next_step"), text) | {"code_location": "a.py:" + "9" * 5000}
    parts = memory("process", **TRAINER), cause("process", "<i>later", **TRAINER)
    (tmp_path / "saved").write_text(saved(memory(), info(cause="<b>later", **labels), *parts))
    done = memslope("analyze", tmp_path / "saved", "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (done.returncode, done.stderr) == (0, "")
    assert "Cause: <b>later: <script>{0}?[2J?memslope: forged xxx" in done.stdout
    assert "Next: See docs/causes.md of the agent's release" in done.stdout
    assert len(done.stdout) < 4000
    assert ("&lt;script&gt;{0}" in page, "<script" in page, "<b>later" in page) == (True, False, False)
