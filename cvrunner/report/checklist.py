"""Lists where the report answers each item of two reporting guidelines, and which only the authors can answer.

The numbers are those of TRIPOD+AI (Collins and others, BMJ 2024) and of CLAIM's 2024 update (Tejani and others,
Radiology: Artificial Intelligence 2024). The words are ours.
"""

from dataclasses import dataclass, replace

from cvrunner.report.methods import AGGREGATION, COMPARISONS, methods_text
from cvrunner.report.results import Results
from cvrunner.report.tables.table import Table

GUIDELINES = ["TRIPOD+AI", "CLAIM"]
CHECKLIST_TABLES = ("checklist_report", "checklist_authors")


@dataclass(frozen=True)
class Item:
    topic: str
    tripod: str
    claim: str
    where: str = ""  # in the report; blank if it has nothing on this
    to_add: str = ""  # what the authors must add


FOR_THE_AUTHORS = [
    Item("A title and an abstract that name the kind of study", "1, 2", "1, 2"),
    Item("The clinical problem, who the model is for, and known inequalities", "3a, 3b, 3c", "3"),
    Item("What the study set out to learn", "4", "4, 6"),
    Item("Where and when the data were gathered, and whether prospectively", "5a, 5b, 6a", "5, 7"),
    Item("Who was eligible, and how they were treated", "6b, 6c", "8"),
    Item("Why these predictors, and how and by whom they were acquired", "9a, 9b, 9c", "13"),
    Item("How identifying details were removed", "", "11"),
    Item("How the outcome was established, and why in that way", "8a", "14, 15"),
    Item("Who labelled the data, whether blinded, and how well they agreed", "8b, 8c", "16, 17, 18"),
    Item("Any updating of the model after its evaluation", "12f, 24", ""),
    Item("Ethical approval and consent", "17", ""),
    Item("Funding and conflicts of interest", "18a, 18b", "44"),
    Item("The protocol and the registration", "18c, 18d", "34, 42"),
    Item("Whether others can get the data, code and model", "18e, 18f", "43"),
    Item("The part that patients and the public took", "19", ""),
    Item("What the results mean, for practice and for further work", "25, 27c", "41"),
    Item("How the model would be used, by whom, and on poor inputs", "27a, 27b", ""),
]


def checklist(results: Results, shows_errors: bool = False) -> dict[str, Table]:
    """Returns a run's two tables of items. `shows_errors` says whether the page has the figure of the worst errors."""
    return checklist_tables([*FOR_THE_AUTHORS, *_study_items(results, shows_errors)]) if results.run else {}


def checklist_tables(items: list[Item]) -> dict[str, Table]:
    answered = Table(
        "Items that the report answers",
        "By their numbers in TRIPOD+AI (2024) and CLAIM (2024). The topics are in our own words, so read the "
        "guidelines themselves before you submit.",
        ["Topic", *GUIDELINES, "Where", "Left to the authors"],
        text_columns=5,
    )
    unanswered = Table("Items that only the authors can answer", "", ["Topic", *GUIDELINES, "Hint"], text_columns=4)
    for item in items:
        if item.where:
            answered.add(item.topic, item.tripod, item.claim, item.where, item.to_add)
        else:
            unanswered.add(item.topic, item.tripod, item.claim, item.to_add)
    return dict(zip(CHECKLIST_TABLES, (answered, unanswered), strict=True))


def _study_items(results: Results, shows_errors: bool) -> list[Item]:
    """Returns the items that a report may answer. Each points only to what this report has."""
    stored, clinical = results.stored, results.clinical
    decisions = "Decisions" if results.target.predicts_classes else "The summary's figures"
    arms, errors = "Methods: the arms", decisions + ("; the page's Errors" if shows_errors else "")
    paragraphs, audit = dict(methods_text(results)), "; Leakage audit" if stored.record.audit else ""
    combined = "Methods: design" + (", and aggregation" if AGGREGATION in paragraphs else "")
    calibration = arms + (", and calibration" if AGGREGATION in paragraphs else "")
    statistics = "Methods: measures" + (", and comparisons" if COMPARISONS in paragraphs else "")
    has_columns = stored.columns is not None and len(set(stored.columns) - {"patient", "unit"}) > 0
    undescribed = "Age, sex and the like: give them with --patients"
    described = "Dates, and columns that it lacks" if has_columns else undescribed
    fairness = Item("Fairness, and results in subgroups", "14, 23a", "", to_add="--subgroup COLUMN gives such results")
    if len(clinical.subgroups):
        fairness = replace(fairness, where="Subgroups", to_add="Why these, and any steps towards fairness")
    elif results.added.asked.subgroups:
        fairness = replace(fairness, where="Added afterwards", to_add="Why these, and that they are post hoc")
    sites = Item("Differences between sites", "12d, 23b", "", to_add="--leave-one-out site measures them")
    if len(clinical.sites):
        sites = replace(sites, where="Sites; Methods: measures", to_add="")
    robustness = Item("How robust the results are", "", "30", to_add="learning_curve gives one such analysis")
    if len(clinical.learning_curve):
        robustness = replace(robustness, where="Comparisons: the learning curve", to_add="Any other such analysis")
    return [
        Item("Preparing and checking the data", "7", "9", f"Methods: data; {arms}{audit}", "Earlier steps"),
        Item("Which parts of the data were used", "", "10", "Methods: data, and the arms", "Why those parts"),
        Item("Missing data", "11", "12", "Participants; Methods: data, and the arms", "Why they were missing"),
        Item("The size of the study", "10", "21", "Participants; Comparisons", "How the size was decided"),
        Item("How the data were split, and what was kept together", "12a", "19, 20, 32", "Methods: design; Partition"),
        Item("The models, their inputs and their starting weights", "12b", "22, 24", arms, "Why these models"),
        Item("Training, tuning and the choice of model", "12c", "25, 26", arms),
        Item("How models were combined into one prediction", "12g", "27", combined),
        Item("Unequal classes, and calibration", "13", "", calibration),
        Item("The model's output and threshold", "15", "", "Methods: measures", "Why that threshold"),
        Item("Measures, intervals and tests", "12e", "28, 29", statistics),
        Item("Software", "", "23", "Methods: software; Provenance"),
        Item(
            "Who was included and who was left out", "20a", "35", "Participants", "Anyone left out before the listing"
        ),
        Item("The participants' characteristics", "20b", "36", "Participants: Table 1", described),
        Item("Numbers in each part of the analysis", "21", "", "Participants; Partition"),
        Item("The model, for others to use", "22", "", "Provenance", "Access to the file of cvrunner export"),
        Item("Performance, with its uncertainty", "23a", "37, 38", f"The summary; Comparisons; {decisions}"),
        Item("Where the model went wrong", "", "39", errors, "What the errors have in common"),
        Item("Limitations", "26", "40", "The summary's cautions", "Those of the data and the setting"),
        fairness,
        sites,
        robustness,
        Item(
            "A test on outside data, and how those differ", "16, 20c", "33", to_add="cvrunner validate reports on one"
        ),
        Item("What the model looked at", "", "31", to_add="cvrunner explain draws it"),
    ]
