"""Lists the report's tables by name. Each is a function of the results, and one without rows is left out."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from cvrunner.report.results import Results, for_classes, for_targets
from cvrunner.report.tables import clinical, cohort, comparisons, further_points, models, performance, permutations
from cvrunner.report.tables.additions import ADDED_TABLES
from cvrunner.report.tables.table import Table
from cvrunner.targets.binary import Binary
from cvrunner.targets.classification import Classification
from cvrunner.targets.multiclass import Multiclass

Tables = dict[str, Callable[[Results], Table | None]]

PATIENT_TABLES: Tables = {
    "cohort": cohort.counts,
    "models": performance.models,
    "classes": for_targets({Multiclass: performance.classes}),
    "probabilities": performance.probabilities,
    "decisions": for_classes(performance.decisions),
    "operating_points": for_targets({Binary: clinical.operating_points}),
    "calibration_lines": for_targets(
        {Binary: clinical.calibration_by_model, Classification: clinical.calibration_by_class}
    ),
    "risk_groups": clinical.risk_groups,
    "verdicts": comparisons.verdicts,
    "drivers": comparisons.largest_differences,
}
RUN_TABLES: Tables = {
    "characteristics": cohort.characteristics,
    "left_out": cohort.left_out,
    "audit": cohort.audit,
    "partition": cohort.partition,
    "subgroups": clinical.subgroups,
    "sites": clinical.sites,
    "learning_curve": clinical.learning_curve,
    "leaderboard": models.leaderboard,
    "arms": models.arms,
    "backbones": models.backbones,
    "methods": models.methods,
    "winners": models.winners,
    "images": performance.images,
    "validation_probabilities": partial(performance.validation_patients, "probabilities"),
    "validation_decisions": for_classes(partial(performance.validation_patients, "decisions")),
    "validation_images": performance.validation_images,
    "further_points": further_points.declared,
    "permutations": permutations.tests,
    **ADDED_TABLES,
}


def paired_tables(metrics: Iterable[str]) -> Tables:
    """Returns a table of paired differences for each of these metrics."""
    return {f"comparisons_{name}": partial(comparisons.paired_differences, name) for name in metrics}


def all_tables(results: Results) -> dict[str, Table]:
    paired = paired_tables(results.target.paired_metrics)
    return make_tables(results, PATIENT_TABLES | paired | (RUN_TABLES if results.run else {}))


def make_tables(results: Results, wanted: Tables) -> dict[str, Table]:
    """Returns those of the wanted tables that have rows."""
    tables = {name: table for name, make in wanted.items() if (table := make(results)) and table.rows}
    for table in tables.values():
        for _, row in table.rows:
            row[:] = [replace(cell, note=_reworded(results, cell.note)) if cell.note else cell for cell in row]
    return tables


def _reworded(results: Results, note: str) -> str:
    """The notes on numbers come from the CSV files, which call every unit a patient and every patient a group."""
    return results.grouped(note.replace("patient", results.noun))
