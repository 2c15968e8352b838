"""The detector on generated jobs, with seeds that neither the tests nor the choice of thresholds have used."""

from tests.support.shapes import BOUNDED, HEALTHY, LEAKS, calls, generate, replay

SEEDS = range(2000, 2040)


def main() -> None:
    for group, fault, is_wrong in (
        (LEAKS, "missed", lambda history: history[-1].verdict != "leaking"),
        (HEALTHY, "ever called leaking", calls),
        (BOUNDED, "still called leaking at the end", lambda history: history[-1].verdict == "leaking"),
    ):
        counts = {s.__name__: sum(bool(is_wrong(replay(generate(s, seed)))) for seed in SEEDS) for s in group}
        shapes = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
        print(f"{fault}: {sum(counts.values())} of {len(group) * len(SEEDS)}. {shapes}")


if __name__ == "__main__":
    main()
