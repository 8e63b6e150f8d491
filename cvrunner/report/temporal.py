"""Puts a temporal validation into words."""

from cvrunner.cohort.periods import DATE_KEY
from cvrunner.core.phrases import counted
from cvrunner.report.results import Results

KIND = "Temporal validation report"


def period(results: Results, held_out: bool) -> str:
    """Returns the span of the held-out or the training patients' dates, as in `2019-01-03 to 2020-12-30`."""
    images = results.stored.images
    dates = images.loc[images["patient"].isin(results.held_out["patient"]) == held_out, DATE_KEY]
    return " to ".join(dict.fromkeys([dates.min(), dates.max()]))


def design_in_words(results: Results) -> str:
    return (
        f"in this temporal validation, models trained on the patients of {period(results, False)} scored the later "
        f"ones, of {period(results, True)}"
    )


def methods(results: Results) -> list[str]:
    """Returns the sentences of the methods text on the cut and the two periods."""
    record, noun = results.record, results.noun
    config, tested = record.config, len(results.predictions.ids)
    trained = len(results.stored.splits.query("inner == 0")) - tested
    cut = f"The cut-off date was {record.first_held_out_date}"
    if config.hold_out_latest:
        cut += f", which came nearest to holding out the latest {100 * config.hold_out_latest:g} % of the patients"
    return [
        f"We ran a temporal validation by the column {results.names.of(str(config.date_column))}: the models were "
        f"developed on {counted(trained, noun)} of {period(results, False)}, and evaluated on "
        f"{counted(tested, f'later {noun}')}, of {period(results, True)}.",
        f"{cut}. Each {results.grouped('group')} lay on one side of it, by its earliest date.",
        f"The training patients formed {results.stored.splits['inner'].nunique()} inner folds (seed {config.seed}), "
        f"and one model (a member) was trained without each; a held-out {noun}'s {results.target.words.prediction} is "
        "the mean over these members.",
    ]
