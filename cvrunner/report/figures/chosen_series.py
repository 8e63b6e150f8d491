"""Which methods a figure shows. They are chosen by name and by what was declared, never by score."""

from cvrunner.core.model_ids import ModelId
from cvrunner.report.results import Results

MOST_LEADING = 3


def main_series(results: Results) -> list[ModelId]:
    """The reference, those of the declared comparisons, and one of every arm."""
    if results.run:
        return results.leading
    if len(results.leading) == 1:  # a single table, whose methods are what is compared
        return results.featured
    # `compare` writes an arm as SOURCE:ARM. Every source comes once before any comes twice.
    firsts: dict[str, ModelId] = {}
    for series in results.leading:
        firsts.setdefault(series[0].partition(":")[0], series)
    return list(dict.fromkeys([*firsts.values(), *results.leading]))


def leading(results: Results) -> list[ModelId]:
    """As many as can be told apart with their bands."""
    return main_series(results)[:MOST_LEADING]


def over_repeats(results: Results) -> str:
    repeats = len(results.predictions.folds)
    return f", averaged over {repeats} repeats" if repeats > 1 else ""
