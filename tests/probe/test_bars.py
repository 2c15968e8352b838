"""Progress from real tqdm bars. Each job stops wherever it calls `look()`, and its probe is asked there."""

import importlib.util
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.probed import PYTHONS
from tests.support.progress import look_at

PRELUDE = """
import os
os.environ["TQDM_MININTERVAL"] = "0"
os.environ["TQDM_MINITERS"] = "1"
from tqdm import tqdm, trange
class DataLoader(list): pass
loader = train_loader = DataLoader(range(3))
val_loader = DataLoader(range(2))
"""


def unknown(*steps):
    return [(step, None) for step in steps]


def of(total, *steps):
    return [(step, total) for step in steps]


CASES = {
    "one bar of steps": ("for _ in trange(3): look()", of(3, 0, 1, 2)),
    "in a function, after handlers": (
        """
        def main():
            try: import absent
            except ImportError: pass
            with open(os.devnull) as file: file.read()
            from tqdm.auto import tqdm
            for step in tqdm(range(3)):
                for layer in range(1): look()
            print([x for x in range(0)], file=sys.stderr)
        main()
        """,
        of(3, 0, 1, 2),
    ),
    "whatever its words, if it is all": ("cache = []\nfor i in trange(2, desc='run'): cache, look()", of(2, 0, 1)),
    "before more training, two calls away": (
        """
        def phase(steps):
            for step in trange(steps): look() if steps > 1 else None
        def go_on(): phase(1)
        def later(): go_on()
        phase(2)
        later()
        """,
        unknown(0, 1),
    ),
    "before more training in a method": (
        """
        class Experiment:
            def one(self):
                for step in trange(2): look()
            def two(self):
                for step in trange(1): pass
        experiment = Experiment()
        experiment.one()
        experiment.two()
        """,
        unknown(0, 1),
    ),
    "before a method that saves": (
        """
        class Model:
            def save(self): print("saved", file=sys.stderr)
        for step in trange(2): look()
        Model().save()
        """,
        of(2, 0, 1),
    ),
    "under an alias": ("from tqdm.auto import tqdm as bar\nfor i in bar(range(2)): look()", of(2, 0, 1)),
    "resumed": ("for step in tqdm(range(7, 9), initial=7, total=9): look()", of(9, 7, 8)),
    "with a changing description": (
        """
        for i in (bar := trange(3)):
            look()
            bar.set_description(f"val_loss 0.{i}")
        """,
        of(3, 0, 1, 2),
    ),
    "updated over all epochs": (
        """
        def main():
            bar = tqdm(total=6)
            log = lambda: bar.write("")
            for epoch in range(2):
                bar.set_description(f"Epoch {epoch}")
                for batch in loader:
                    bar.update()
                    look()
        main()
        """,
        of(6, 1, 2, 3, 4, 5, 6),
    ),
    "updated in a while loop": (
        """
        class Learner:
            def go(self):
                self.bar, n = tqdm(total=3), 0
                while n < 3:
                    n += 1
                    self.bar.update()
                    if n == 2: continue
                    look()
        Learner().go()
        """,
        of(3, 1, 3),
    ),
    "a bar for each epoch": ("for epoch in range(2):\n for batch in tqdm(loader): look()", unknown(*range(6))),
    "a range for each epoch": ("for e in range(2):\n for step in trange(3): look()", unknown(*range(6))),
    "each epoch in a function": (
        "def one():\n for i in trange(2): look()\nn = 0\nwhile n < 2:\n n += 1\n one()",
        unknown(0, 1, 2, 3),
    ),
    "each epoch updated": (
        """
        for epoch in range(2):
            with tqdm(total=2) as bar:
                for i in range(2):
                    look()
                    bar.update()
        """,
        unknown(0, 1, 2, 3),
    ),
    "reset at each epoch": (
        """
        bar = tqdm(total=2)
        for epoch in range(2):
            for i in range(2):
                look()
                bar.update()
            bar.reset()
        """,
        unknown(0, 1, 2, 3),
    ),
    "epochs between samples": (
        "for epoch in range(9):\n for batch in tqdm(loader):\n  if epoch % 4 == 0 and batch == 1: look()",
        unknown(1, 13, 25),
    ),
    "one pass over a loader": ("for batch in tqdm(loader): look()", unknown(0, 1, 2)),
    "nested": (
        """
        for epoch in trange(2):
            for batch in tqdm(train_loader, leave=False): look()
            for batch in tqdm(val_loader): look()
        """,
        of(6, 0, 1, 2, 2, 2, 3, 4, 5, 5, 5),
    ),
    "nested, of changing length": (
        "for epoch in trange(2):\n for i in trange(2 + epoch): look()",
        of(4, 0, 1) + unknown(2, 3, 4),
    ),
    "nested, of no length": (
        "for epoch in trange(2):\n for batch in tqdm(iter(loader)): look()",
        unknown(0, 1, 2, 2, 3, 4),
    ),
    "nested in a disabled bar": (
        "for epoch in trange(2, disable=True):\n for i in trange(2): look()",
        unknown(0, 1, 2, 3),
    ),
    "epochs only": ("for epoch in trange(2):\n for batch in loader: look()", of(2, 0, 0, 0, 1, 1, 1)),
    "evaluation within steps": (
        """
        def evaluate():
            for i in trange(5): look()
        for step in trange(3):
            if step == 1: evaluate()
        evaluate()
        """,
        of(3, 1, 1, 1, 1, 1) + ["over"] * 5,
    ),
    "evaluation between epochs": (
        """
        for epoch in range(2):
            for batch in tqdm(loader, desc=f"Epoch {epoch}"): look()
            for batch in tqdm(range(1), desc=f"Epoch {epoch} [val]"): look()
        """,
        [*unknown(0, 1, 2), "over", *unknown(3, 4, 5), "over"],
    ),
    "start-up": (
        """
        def load_data():
            for i in trange(1): look()
        with tqdm(total=9, unit="B", unit_scale=True, desc="model.bin") as bar:
            for i in range(1): bar.update(5), look()
        for i in trange(1, desc="Loading checkpoint shards"): look()
        for i in trange(1, desc="Map", unit=" examples"): look()
        for i in trange(1, desc="Generating train split"): look()
        for name in tqdm(["a"]): look()
        [look() for i in trange(1)]
        load_data()
        for i in trange(1): look()
        for step in trange(2): look()
        """,
        [None] * 8 + of(2, 0, 1),
    ),
    "loading before a plain loop": ("for i in trange(2): look()\nfor step in range(2): look()", [None] * 4),
    "left open": (
        """
        old = tqdm(total=100, desc="Training")
        for i in range(1): old.update(50), look()
        for step in trange(2): look()
        old.close()
        """,
        unknown(50) + of(2, 0, 1),
    ),
    "trials in a loop": ("for rate in 1, 2:\n for step in trange(2): look()", unknown(0, 1, 2, 3)),
    "trials in a row": (
        "def trial():\n for step in trange(2): look()\ntrial()\ntrial()",
        unknown(0, 1) + of(2, 0, 1),
    ),
    "more work follows": ("for step in trange(2): look()\nfor i in range(0): pass", unknown(0, 1)),
    "in a thread": (
        """
        import threading
        def work():
            for step in trange(2): look()
        threading.Thread(target=work).start()
        """,
        unknown(0, 1),
    ),
    "disabled": ("for step in trange(3, disable=None): look()", unknown(0, 1, 2)),
    "disabled, of loading": ("for i in trange(2, desc='Loading', disable=True): look()", [None] * 2),
}


BY_BYTECODE = [
    "in a function, after handlers",
    "with a changing description",
    "updated over all epochs",
    "updated in a while loop",
    "each epoch in a function",
    "reset at each epoch",
    "start-up",
]
"""The cases that depend most on a Python's bytecode and frames, and so are run on each."""


@pytest.fixture
def look(launch, tmp_path):
    """Other Pythons get this one's tqdm, and nothing else of its packages."""
    needs.module("tqdm")
    (tmp_path / "tqdm").symlink_to(Path(importlib.util.find_spec("tqdm").origin).parent)
    return lambda code, python=PYTHONS[0]: look_at(launch, tmp_path, code, PRELUDE, python)


@pytest.mark.parametrize("case", CASES)
def test_steps_and_total(look, case):
    code, expected = CASES[case]
    assert look(code) == expected


@pytest.mark.parametrize("case", BY_BYTECODE)
@pytest.mark.parametrize("python", PYTHONS[1:], ids=range(len(PYTHONS) - 1))
def test_other_pythons(look, python, case):
    code, expected = CASES[case]
    assert look(code, python) == expected


def test_the_jobs_own_report_wins(look):
    code = """
    from memslope.probe import progress
    for step in trange(2):
        look()
        progress(40, 50)
    """
    assert look(code) == [(0, 2), (40, 50)]


@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_it_keeps_nothing_alive_imports_nothing_and_runs_none_of_the_jobs_code(look, python):
    code = """
    import gc, weakref
    sprung = []
    class Trap:
        def __getattribute__(self, name): sprung.append(name)
        __dict__ = __class__ = property(lambda self: sprung.append("property"))
        def go(self):
            bar, batch = trange(2), Trap()
            watched = weakref.ref(bar), weakref.ref(batch)
            modules = set(sys.modules)
            for step in bar:
                look()
                self, batch
            del bar, batch
            assert ([ref() for ref in watched], sprung, set(sys.modules)) == ([None, None], [], modules)
    gc.disable()
    Trap.go(Trap())
    """
    assert look(code, python) == of(2, 0, 1)
