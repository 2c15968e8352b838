"""Pages for generated jobs, with seeds that neither the tests nor the choice of thresholds have used."""

from tests.support.pages import is_paged_at, is_paged_in_time
from tests.support.shapes import BOUNDED, HEALTHY, LEAKS, generate

SEEDS = range(2000, 2040)


def main() -> None:
    for group, fault, is_wrong in (
        (LEAKS, "doomed, and paged late or never", lambda rows: not is_paged_in_time(rows)),
        (LEAKS + BOUNDED + HEALTHY, "paged with a peak at 70% of the limit", lambda rows: is_paged_at(rows, 0.7)),
        (HEALTHY, "healthy, and paged with a peak at 90%", lambda rows: is_paged_at(rows, 0.9)),
        (BOUNDED, "bounded, and paged with a peak at 90%", lambda rows: is_paged_at(rows, 0.9)),
    ):
        counts = {s.__name__: sum(is_wrong(generate(s, seed)) for seed in SEEDS) for s in group}
        shapes = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
        print(f"{fault}: {sum(counts.values())} of {len(group) * len(SEEDS)}. {shapes}")


if __name__ == "__main__":
    main()
