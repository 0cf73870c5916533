"""The search for the edits that make a noisy test fail. It knows edits only by their numbers.

One run proves nothing, so each stage samples until its evidence is enough, or its runs are spent.

1. The old prompt and today's take turns, until the old one surely passes more often.
2. Some shortest prefix of the edits breaks the test, and its last edit is a culprit. Each possible
   length divides all the runs so far into a good and a bad group, and is as likely as that
   division. The next run halves the likelihood, so an unlucky run is outweighed and never final.
   With the culprit kept, the search starts again among the edits before it, until it needs none.
3. Fresh runs confirm that the culprits fail together, and that each one is needed.
4. Today's prompt is tried without them. If it still fails, the other edits are searched too.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from math import comb, exp, lgamma, log
from typing import Literal

# The edits that a run keeps. All others are undone, so the empty set is the old prompt.
Kept = frozenset[int]
Verdict = Literal["found", "passes", "old fails", "no difference", "unconfirmed"]

OLD: Kept = frozenset()

# Fisher's test is asked after every pair of runs, which is why its level is strict.
_SIGNIFICANT = 0.005
# Fresh runs need less, since they add to the evidence of the two stages before.
_CONFIRMING = 0.02
_MOST_PAIRS = 40
_MOST_RUNS = 500
# After so many runs with one outcome, today's prompt passes or the old one fails.
_UNANIMOUS = 12
_SURE = 0.99
_MOST_RUNS_FOR_A_CULPRIT = 100
_MOST_EDITS_TOGETHER = 5
_MOST_SETS = 3
_ATTEMPTS = 2
_RUNS_WITHOUT = range(8, 25)


@dataclass(frozen=True, slots=True)
class Tally:
    """The outcomes of some runs."""

    passed: int = 0
    failed: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.passed + other.passed, self.failed + other.failed)

    @property
    def total(self) -> int:
        return self.passed + self.failed

    @property
    def log_likelihood(self) -> float:
        """How likely these outcomes are if they share one pass rate, which may be any."""
        return lgamma(self.passed + 1) + lgamma(self.failed + 1) - lgamma(self.total + 2)

    def beats(self, other: "Tally", level: float) -> bool:
        """Whether these runs pass more often than chance explains, by Fisher's exact test."""
        passes = self.passed + other.passed
        as_extreme = sum(
            comb(self.total, own) * comb(other.total, passes - own)
            for own in range(self.passed, passes + 1)
        )
        return as_extreme / comb(self.total + other.total, passes) <= level


class _OutOfRuns(Exception):
    """The search has made as many runs as any may."""


class Search:
    """One search. Its attributes hold what is known so far, should `passes` raise.

    `passes` makes one run that keeps the given edits, or all of them for `None`. `count_edits`
    is asked after the first stage, whose runs may come upon edits that earlier runs did not reach.
    """

    def __init__(
        self, passes: Callable[[Kept | None], bool], count_edits: Callable[[], int]
    ) -> None:
        self.tallies: defaultdict[Kept | None, Tally] = defaultdict(Tally)
        self.culprits: list[Kept] = []
        """The confirmed sets, each of which breaks the test on its own."""
        self.suspects: Kept = OLD
        """The likeliest edits of a search that is not confirmed."""
        self.rest: Kept | None = None
        """The edits outside `culprits`, once there are culprits."""
        self.rest_passes: bool | None = None
        """Whether today's prompt is mended without the culprits, if the runs could tell."""
        self.runs = 0
        self._passes = passes
        self._count_edits = count_edits

    def run(self) -> Verdict:
        """Search, and return how it ended."""
        if verdict := self._compare_old_with_today():
            return verdict
        with suppress(_OutOfRuns):
            self._find_all(list(range(self._count_edits())))
        return "found" if self.culprits else "unconfirmed"

    def _find_all(self, edits: Sequence[int]) -> None:
        while len(self.culprits) < _MOST_SETS and self._find_and_confirm(edits):
            edits = [edit for edit in edits if edit not in self.culprits[-1]]
            self.rest = frozenset(edits)
            self.rest_passes = None
            self.rest_passes = self._is_mended(self.rest)
            if self.rest_passes is not False:
                break

    def _sample(self, kept: Kept | None) -> Tally:
        if self.runs == _MOST_RUNS:
            raise _OutOfRuns
        passed = self._passes(kept)
        self.runs += 1
        outcome = Tally(int(passed), int(not passed))
        self.tallies[kept] += outcome
        return outcome

    def _compare_old_with_today(self) -> Verdict | None:
        """Return why there is nothing to search for, or `None` if the old prompt does better."""
        today = old = Tally()
        for _ in range(_MOST_PAIRS):
            today += self._sample(None)
            old += self._sample(OLD)
            if old.beats(today, _SIGNIFICANT):
                return None
            if today == Tally(passed=_UNANIMOUS):
                return "passes"
            if old == Tally(failed=_UNANIMOUS):
                return "old fails"
        return "old fails" if old.failed > old.passed else "no difference"

    def _find_and_confirm(self, edits: Sequence[int]) -> bool:
        for _ in range(_ATTEMPTS):
            found = self._find(edits)
            self.suspects = found
            if self._confirm(found):
                self.culprits.append(found)
                self.suspects = OLD
                return True
        return False

    def _find(self, edits: Sequence[int]) -> Kept:
        found = OLD
        while edits and len(found) < _MOST_EDITS_TOGETHER:
            length = self._shortest_failing_prefix(found, edits)
            if length == 0:
                break
            found |= {edits[length - 1]}
            edits = edits[: length - 1]
        return found

    def _shortest_failing_prefix(self, found: Kept, edits: Sequence[int]) -> int:
        """Return how many of `edits` it takes, beside those `found`, to break the test."""
        prefixes = [found.union(edits[:length]) for length in range(len(edits) + 1)]
        for _ in range(_MOST_RUNS_FOR_A_CULPRIT):
            chances = self._chances(prefixes)
            likeliest = chances.index(max(chances))
            if likeliest:
                self.suspects = found | {edits[likeliest - 1]}
            else:
                self.suspects = found
            if chances[likeliest] >= _SURE:
                break
            # The whole list fails in any case, and the old prompt passes.
            chance_of_failing = list(accumulate(chances))
            lengths = range(0 if found else 1, len(edits))
            self._sample(prefixes[min(lengths, key=lambda at: abs(chance_of_failing[at] - 0.5))])
        return likeliest

    def _chances(self, prefixes: Sequence[Kept]) -> list[float]:
        """Return the chance that each prefix is the shortest one to break the test."""
        tallies = [self.tallies.get(prefix, Tally()) for prefix in prefixes]
        is_first_culprit = prefixes[0] == OLD
        if is_first_culprit:
            tallies[0] = Tally()
        good = accumulate(tallies, initial=self.tallies[OLD])
        bad = list(accumulate(reversed(tallies), initial=self.tallies[None]))[:0:-1]
        scores = [a.log_likelihood + b.log_likelihood for a, b in zip(good, bad, strict=False)]
        if is_first_culprit:
            scores[0] = float("-inf")
        else:  # That no other edit is needed is as likely as all the alternatives together.
            scores[0] += log(len(prefixes) - 1)
        best = max(scores)
        weights = [exp(score - best) for score in scores]
        total = sum(weights)
        return [weight / total for weight in weights]

    def _confirm(self, found: Kept) -> bool:
        """Whether runs do better without any one edit. They are fresh, so that none is biased."""
        together = Tally()
        doubted = {found - {edit}: Tally() for edit in sorted(found)}
        for _ in range(_MOST_PAIRS):
            together += self._sample(found)
            for kept in list(doubted):
                doubted[kept] += self._sample(kept)
                if doubted[kept].beats(together, _CONFIRMING):
                    del doubted[kept]
            if not doubted:
                return True
        return False

    def _is_mended(self, rest: Kept) -> bool | None:
        """Whether the edits in `rest` do as the old prompt does, and not as today's."""
        if rest == OLD:
            return True
        old = self.tallies[OLD]
        today = self.tallies[None]
        while self.tallies[rest].total < _RUNS_WITHOUT.stop:
            self._sample(rest)
            own = self.tallies[rest]
            if own.total in _RUNS_WITHOUT:
                like_old = (old + own).log_likelihood + today.log_likelihood
                like_today = old.log_likelihood + (today + own).log_likelihood
                if abs(like_old - like_today) >= log(_SURE / (1 - _SURE)):
                    return like_old > like_today
        return None
