"""Tables with planted groups, the ways in which real ones are spoilt, and a run on them in this process.

`python -m tests.cli.planted 300` prints the rates of test_spoilt_tables.py on so many tables of each kind.
"""

import csv
import itertools
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from gpuclust.workflow import run
from gpuclust.workflow.settings import RunSettings

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


class Planted(NamedTuple):
    columns: dict[str, np.ndarray]
    truth: np.ndarray  # -1 for a row that is not judged


def write(path, columns):
    """NaN is written as an empty cell."""
    cells = [
        ["" if cell != cell else cell for cell in np.asarray(each).tolist()] for each in columns.values()
    ]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*cells, strict=True)])
    return path


def three_groups(n=900, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(n) % 3
    values = rng.normal(np.array([[30, 20, 5], [50, 60, 5], [70, 30, 15]])[truth], [2, 2, 1])
    return Planted(dict(zip(("age", "income", "visits"), values.T.copy(), strict=True)), truth)


def groups(rng, k):
    """k groups in 4 to 6 columns, about equally far apart. With k = 1 there is only noise."""
    d = rng.integers(4, 7)
    n = rng.integers(300, 600)
    candidates = rng.uniform(0, 24, (200, k, d))
    gaps = np.linalg.norm(candidates[:, :, None] - candidates[:, None], axis=3) + 1e3 * np.eye(k)
    spans = np.ptp(candidates, axis=1).min(axis=1)
    centres = candidates[np.argmax(gaps.min(axis=(1, 2)) + spans)]
    truth = rng.choice(k, n, p=rng.dirichlet(np.full(k, 30)))
    values = 20 + centres[truth] + rng.normal(size=(n, d))
    return Planted({f"m{at}": values[:, at].copy() for at in range(d)}, truth)


def _measures(table):
    return [values for name, values in table.columns.items() if name.startswith("m")]


def gaps(rng, table):
    for values in _measures(table):
        values[rng.random(len(values)) < 0.02] = np.nan


def almost_empty_rows(rng, table):
    rows = rng.choice(len(table.truth), 10, replace=False)
    table.truth[rows] = -1
    for values in _measures(table)[1:]:
        values[rows] = np.nan


def copies(rng, table):
    for values in (*table.columns.values(), table.truth):
        values[1:20] = values[0]


def rounding(rng, table):
    for values in _measures(table):
        values[:] = values.round()


def far_row(rng, table):
    table.truth[-1] = -1
    for values in _measures(table):
        values[-1] *= 100


def unknown_code(rng, table):
    values = _measures(table)[0]
    values[rng.choice(len(values), len(values) // 50, replace=False)] = rng.choice([999, -9999.9, -99])


def unrelated_categories(rng, table):
    table.columns["shop"] = rng.choice(["north", "south", "west"], len(table.truth))
    table.columns["liked"] = rng.choice(AGREEMENT, len(table.truth))


def rare_flag(rng, table):
    table.columns["complained"] = (rng.random(len(table.truth)) < 0.04).astype(int)


def row_and_day_numbers(rng, table):
    n = len(table.truth)
    others = dict(table.columns)
    table.columns.clear()
    table.columns.update(
        {"": np.cumsum(rng.integers(1, 5, n))}, joined=rng.integers(44000, 46000, n), **others
    )


def skewed_amount(rng, table):
    values = _measures(table)[-1]
    values[:] = 1000 * np.exp(1.5 * (values - np.nanmedian(values)).clip(-30, 30) / _spread(values))


def _spread(values):
    return np.ptp(np.nanpercentile(values, [16, 84])) / 2


# In the order in which they are applied.
SPOILERS = [
    rounding,
    skewed_amount,
    far_row,
    unknown_code,
    gaps,
    almost_empty_rows,
    copies,
    unrelated_categories,
    rare_flag,
    row_and_day_numbers,
]
SPOILINGS = [*itertools.combinations(SPOILERS, 1), *itertools.combinations(SPOILERS, 2)]


class Outcome(NamedTuple):
    case: str
    is_clear: bool
    is_right: bool  # the planted k, and an adjusted Rand index above 0.9


def outcome(folder, seed, has_groups):
    """Of a default run on a table that the seed plants and spoils."""
    rng = np.random.default_rng([seed, has_groups])
    k = 2 + seed % 7 if has_groups else 1
    table = groups(rng, k)
    spoilers = SPOILINGS[seed * 13 % len(SPOILINGS)]
    for spoil in spoilers:
        spoil(rng, table)
    path = write(Path(folder, "planted.csv"), table.columns)
    result = run.cluster(run.RunRequest(rows=path, settings=RunSettings(device="cpu")))
    labels = result.pipeline.predict(path)
    judged = table.truth >= 0
    index = adjusted_rand_score(table.truth[judged], labels[judged])
    found = result.summary["n_clusters"]
    return Outcome(
        case=f"seed {seed}, {[spoil.__name__ for spoil in spoilers]}: k = {found} for {k}, ARI {index:.2f}",
        is_clear=result.summary["clear"],
        is_right=found == k and index > 0.9,
    )


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        wrong = [each.case for seed in seeds if not (each := outcome(scratch, seed, True)).is_right]
        print(f"With groups: {len(wrong)} of {len(seeds)} are wrong.", *wrong, sep="\n", flush=True)
        clear = [each.case for seed in seeds if (each := outcome(scratch, seed, False)).is_clear]
        print(f"Without groups: {len(clear)} of {len(seeds)} are clear.", *clear, sep="\n")
