"""Sets the order in which a report shows its tables and figures. The page and the Word file both follow it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from cvrunner.report import additions
from cvrunner.report.checklist import CHECKLIST_TABLES
from cvrunner.report.results import Results
from cvrunner.report.tables.additions import ADDED_TABLES

ContentKey = tuple[str, str]  # a kind (table, figure, flow, methods or provenance), and the name of a table or figure

FIRST_FIGURES = ("roc", "kaplan_meier", "calibration", "predicted_observed", "bland_altman")


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: list[ContentKey]
    introduction: str = ""


def tables(*names: str) -> list[ContentKey]:
    return [("table", name) for name in names]


def figures(*names: str) -> list[ContentKey]:
    return [("figure", name) for name in names]


def outline(results: Results, present: Collection[ContentKey]) -> tuple[list[Section], list[Section]]:
    """Returns the main sections and those of the appendix, with only the blocks that are `present`."""
    main, appendix = _main(results), _appendix(results)
    placed = {*figures(*FIRST_FIGURES), *(block for section in (*main, *appendix) for block in section.blocks)}
    appendix.insert(-1, Section("more", "More", [block for block in present if block not in placed]))
    return _keep_present(main, present), _keep_present(appendix, present)


def _keep_present(sections: list[Section], present: Collection[ContentKey]) -> list[Section]:
    kept = (replace(each, blocks=[block for block in each.blocks if block in present]) for each in sections)
    return [section for section in kept if section.blocks]


def _main(results: Results) -> list[Section]:
    noun, prediction = results.noun, results.target.words.prediction
    participants = [("flow", ""), *tables("characteristics")] if results.run else tables("cohort")
    compared = f"Every model scored the same {noun}s, so they are compared {noun} by {noun}."
    if results.run and results.run.has_trained_arms:
        rows = "the models' outputs" if noun == results.row_noun else f"each {noun}'s {results.row_noun}s"
        compared += (
            f" An arm is one way to predict, and a method is a rule that turns {rows} into one "
            f"{prediction}. A model is written arm/method; an arm's name alone stands for its plain mean. The "
            "appendix describes each method."
        )
    return [
        Section("participants", "Participants", participants),
        Section(
            "comparisons",
            "Comparisons",
            [
                *tables("models", "verdicts"),
                *figures("forest"),
                *tables("leaderboard", "permutations", "learning_curve"),
                *figures("learning_curve"),
            ],
            compared,
        ),
        Section(
            "decisions",
            "Decisions",
            [
                *tables("classes", "operating_points", "further_points", "risk_groups"),
                *figures("confusion", "decision_curve"),
            ],
            f"What happens when each {noun}'s {prediction} is turned into a decision.",
        ),
        Section("subgroups", "Subgroups", [*tables("subgroups"), *figures("subgroups")]),
        Section("sites", "Sites", [*tables("sites"), *figures("sites")]),
        Section("errors", "Errors", figures("errors")),
        Section("added", additions.HEADING, [*tables(*ADDED_TABLES), *figures("added_subgroups")], additions.CAUTION),
    ]


def _appendix(results: Results) -> list[Section]:
    paired = [f"comparisons_{name}" for name in dict.fromkeys([results.primary_metric, *results.target.paired_metrics])]
    return [
        Section("methods", "Methods text", [("methods", "")]),
        Section("checklist", "Checklist: TRIPOD+AI and CLAIM", tables(*CHECKLIST_TABLES)),
        Section(
            "cohort",
            "Counts, audit and partition",
            [*tables("cohort", "left_out", "audit", "partition"), *figures("examples")] if results.run else [],
        ),
        Section(
            "patients",
            "Every method's results",
            tables("methods", "probabilities", "decisions", "calibration_lines")
            + figures("methods", "curves", "patient_reliability"),
        ),
        Section(
            "paired",
            "Every comparison",
            tables(paired[0], "drivers") + figures("patient_differences", "decision_changes") + tables(*paired[1:]),
            "Only the primary metric carries a verdict.",
        ),
        Section(
            "images", f"Results by {results.row_noun}", [*tables("images"), *figures("image_reliability", "profiles")]
        ),
        Section(
            "fitted",
            "What was fitted",
            [*tables("arms", "backbones", "winners"), *figures("trials", "fold_parameters", "attention", "training")],
        ),
        Section(
            "validation",
            "Validation results",
            tables("validation_probabilities", "validation_decisions", "validation_images"),
            f"Any calibration, early stopping or search used these {results.noun}s, so their scores can be optimistic.",
        ),
        Section("provenance", "Provenance", [("provenance", "")]),
    ]
