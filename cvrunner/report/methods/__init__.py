"""Writes the methods text for a paper, from what a run stored of its own settings and results."""

from cvrunner.report import additions, permutations
from cvrunner.report.methods import cohort_and_design, models, statistics
from cvrunner.report.results import Results

AGGREGATION, COMPARISONS = "Calibration and aggregation", "Comparisons"


def methods_text(results: Results) -> list[tuple[str, str]]:
    """Returns each paragraph's heading and text. A paragraph with nothing to say is left out."""
    paragraphs = [("Data", cohort_and_design.compared_predictions(results))]
    if results.run:
        paragraphs = [
            ("Data", cohort_and_design.cohort(results)),
            ("Design", cohort_and_design.design(results)),
            *models.arms(results),
            (AGGREGATION, models.aggregation(results)),
        ]
    paragraphs += [
        ("Measures", statistics.measures(results)),
        (COMPARISONS, statistics.comparisons(results)),
        ("Permutation test", permutations.methods(results)),
        (additions.HEADING, results.added.methods),
        ("Software", cohort_and_design.software(results)),
    ]
    return [(heading, " ".join(sentences)) for heading, sentences in paragraphs if sentences]
