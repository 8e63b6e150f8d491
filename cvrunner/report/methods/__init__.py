"""The methods text for a paper, from a run's own settings."""

from cvrunner.report.methods import about_arms, about_design, about_statistics
from cvrunner.report.results import Results


def methods_text(results: Results) -> list[tuple[str, str]]:
    """Each paragraph, with its heading."""
    paragraphs = [("Data", about_design.imported(results))]
    if results.run:
        paragraphs = [
            ("Data", about_design.cohort(results)),
            ("Design", about_design.design(results)),
            *about_arms.arms(results),
            ("Calibration and aggregation", about_arms.aggregation(results)),
        ]
    paragraphs += [
        ("Measures", about_statistics.measures(results)),
        ("Comparisons", about_statistics.comparisons(results)),
        ("Software", about_design.software(results)),
    ]
    return [(heading, " ".join(sentences)) for heading, sentences in paragraphs if sentences]
