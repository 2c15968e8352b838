"""How long `analyze` takes over a million samples, beside a pass of Python's csv module over the same file."""

import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = 1_000_000


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "run.csv")
        for interval in 1, 15, 60:
            for name, rate in ("flat", 0), ("leaking", 1e5):
                rows = (f"{n * interval},{4e9 + rate * n * interval + rng.gauss(0, 5e6):.0f}\n" for n in range(SAMPLES))
                path.write_text("seconds,bytes\n" + "".join(rows))
                start = time.perf_counter()
                with path.open() as file:
                    sum(float(row["bytes"]) for row in csv.DictReader(file))
                reading = time.perf_counter() - start
                subprocess.run([sys.executable, "-m", "memslope", "analyze", path], check=True, capture_output=True)
                judging = time.perf_counter() - start - reading
                print(f"every {interval:2} s, {name:7}  {judging:5.1f} s, {judging / reading:.0f} times csv.DictReader")


if __name__ == "__main__":
    main()
