"""Measure the search of `--replay-bisect` on simulated pass rates.

Usage: scripts/measure-bisect [TRIALS]

Each trial plants culprits among 30 edits, and its seed is its number. The search is the real one.
A coin with the setting's pass rate stands in for a run of the test.
"""

import random
import statistics
import sys
from dataclasses import dataclass

from replay._experiments.search import Search

EDITS = 30


@dataclass(frozen=True)
class Setting:
    """`sizes` has the size of each set of edits that takes the pass rate from `old` to `broken`."""

    name: str
    sizes: tuple[int, ...]
    old: float = 0.9
    broken: float = 0.3


SETTINGS = [
    Setting("one line", (1,)),
    Setting("two lines that only fail together", (2,)),
    Setting("three lines that only fail together", (3,)),
    Setting("two lines that each fail alone", (1, 1)),
    Setting("one line, no noise", (1,), 1.0, 0.0),
    Setting("one line, a small effect", (1,), 0.9, 0.6),
    Setting("no culprit", (), 0.6, 0.6),
]


def trial(setting, seed):
    """Return "right", "wrong" or "no answer", and the number of runs that it took."""
    chance = random.Random(seed)
    chosen = chance.sample(range(EDITS), sum(setting.sizes))
    planted = {frozenset(chosen.pop() for _ in range(size)) for size in setting.sizes}

    def passes(kept):
        is_broken = any(kept is None or culprits <= kept for culprits in planted)
        return chance.random() < (setting.broken if is_broken else setting.old)

    search = Search(passes, lambda: EDITS)
    search.run()
    runs = search.runs
    if set(search.culprits) == planted:
        return "right", runs
    return ("no answer" if set(search.culprits) <= planted else "wrong"), runs


def main(trials):
    print("| culprit among 30 edits | pass rate | right | wrong | no answer | median runs | most |")
    print("|---|---|---|---|---|---|---|")
    for setting in SETTINGS:
        verdicts, runs = zip(*(trial(setting, seed) for seed in range(trials)), strict=True)
        counts = [verdicts.count(verdict) for verdict in ("right", "wrong", "no answer")]
        rates = f"{setting.old:.0%} to {setting.broken:.0%}"
        cells = [setting.name, rates, *counts, round(statistics.median(runs)), max(runs)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
