"""The report's tables, by name. A table without rows is left out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cvrunner.report.results import Results
from cvrunner.report.tables import of_clinical, of_cohort, of_comparisons, of_metrics, of_models
from cvrunner.report.tables.text_table import Table

Tables = dict[str, Callable[[Results], Table | None]]
PAIRED = ("brier", "rps", "nll", "accuracy", "mae", "auroc", "auroc_per_fold")

PATIENT_TABLES: Tables = {
    "cohort": of_cohort.counts,
    "models": of_metrics.models,
    "classes": of_metrics.classes,
    "probabilities": of_metrics.probabilities,
    "decisions": of_metrics.decisions,
    "operating_points": of_clinical.operating_points,
    "calibration_lines": of_clinical.calibration_lines,
    "verdicts": of_comparisons.verdicts,
    "drivers": of_comparisons.behind_the_differences,
    **{f"comparisons_{metric}": partial(of_comparisons.of_metric, metric) for metric in PAIRED},
}
RUN_TABLES: Tables = {
    "characteristics": of_cohort.characteristics,
    "left_out": of_cohort.left_out,
    "audit": of_cohort.audit,
    "partition": of_cohort.partition,
    "subgroups": of_clinical.subgroups,
    "sites": of_clinical.sites,
    "learning_curve": of_clinical.learning_curve,
    "arms": of_models.arms,
    "backbones": of_models.backbones,
    "methods": of_models.methods,
    "winners": of_models.winners,
    "images": of_metrics.images,
    "validation_probabilities": of_metrics.validation_probabilities,
    "validation_decisions": of_metrics.validation_decisions,
    "validation_images": of_metrics.validation_images,
}


def all_tables(results: Results) -> dict[str, Table]:
    made = {name: make(results) for name, make in (PATIENT_TABLES | (RUN_TABLES if results.run else {})).items()}
    return {name: _with_noun(table, results.noun) for name, table in made.items() if table and table.rows}


def _with_noun(table: Table, noun: str) -> Table:
    """The statistics' notes call every unit a patient."""
    for _, cells in table.rows:
        cells[:] = (replace(cell, note=cell.note.replace("patient", noun)) if cell.note else cell for cell in cells)
    return table
