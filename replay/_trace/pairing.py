"""Lines expected calls up with actual ones."""

from collections.abc import Callable

Fits = Callable[[int, int], bool]
# An index into each side; `None` where the other side's item has no partner.
Row = tuple[int | None, int | None]


def in_order(expected: int, actual: int, fits: Fits) -> list[Row]:
    """The longest pairing that keeps both orders."""
    start = 0
    while start < min(expected, actual) and fits(start, start):
        start += 1
    best = [[0] * (actual - start + 1) for _ in range(expected - start + 1)]
    for i in reversed(range(expected - start)):
        for j in reversed(range(actual - start)):
            paired = fits(start + i, start + j)
            best[i][j] = best[i + 1][j + 1] + 1 if paired else max(best[i + 1][j], best[i][j + 1])
    rows: list[Row] = [(index, index) for index in range(start)]
    i = j = start
    while i < expected or j < actual:
        if i < expected and j < actual and fits(i, j):
            rows.append((i, j))
            i, j = i + 1, j + 1
        elif j == actual or (
            i < expected and best[i - start + 1][j - start] >= best[i - start][j - start + 1]
        ):
            rows.append((i, None))
            i += 1
        else:
            rows.append((None, j))
            j += 1
    return rows


def in_any_order(expected: int, actual: int, fits: Fits) -> list[Row]:
    """A maximum bipartite matching. Taking the first fit could rob a stricter expectation."""
    options = [[j for j in range(actual) if fits(i, j)] for i in range(expected)]
    partner: dict[int, int] = {}

    def place(i: int, tried: set[int]) -> bool:
        for j in sorted(options[i], key=partner.__contains__):  # Free ones first.
            if j not in tried:
                tried.add(j)
                if j not in partner or place(partner[j], tried):
                    partner[j] = i
                    return True
        return False

    unplaced = [i for i in range(expected) if not place(i, set())]
    return [*((partner.get(j), j) for j in range(actual)), *((i, None) for i in unplaced)]
