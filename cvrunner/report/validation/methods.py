"""Writes the methods text of an external validation, and its checklist."""

from cvrunner.core.phrases import counted
from cvrunner.core.versions import VERSION
from cvrunner.evaluation.shift import LEAST_SHIFT
from cvrunner.report.checklist import FOR_THE_AUTHORS, Item, checklist_tables
from cvrunner.report.methods import COMPARISONS, statistics
from cvrunner.report.summary import class_counts
from cvrunner.report.tables.table import Table
from cvrunner.report.validation.results import UPDATING_FOLDS, UPDATING_REPEATS, CohortResults, Validation
from cvrunner.report.validation.summary import members_in_words
from cvrunner.report.wording import listed


def validation_methods(validation: Validation) -> list[tuple[str, str]]:
    first, development = validation.first, validation.development
    model = [f"The model is {development.of(first.primary_model).description}.", *development.task]
    model += [
        members_in_words(validation),
        "Nothing was fitted on the new patients, and no threshold was chosen on them.",
    ]
    paragraphs = [
        ("Data", [*(sentence for each in validation.cohorts for sentence in _cohort(each)), _overlap(validation)]),
        ("Model", model),
        *((heading, [text]) for heading, text in development.methods),
        ("Measures", [*_decisions(first), *statistics.scores(first)]),
        (COMPARISONS, statistics.comparisons(first) + _by_cohort(validation)),
        ("Differences between the cohorts", [SHIFT]),
        (
            "Updating",
            [first.grouped(UPDATING)] if any(len(each.clinical.updating) for each in validation.cohorts) else [],
        ),
        ("Software", [f"The analysis used cvrunner {VERSION}."]),
    ]
    return [(heading, " ".join(sentences)) for heading, sentences in paragraphs if sentences]


SHIFT = (
    "We compared each cohort with the development cohort by standardised differences of the patients' means. We called "
    f"one of {LEAST_SHIFT:g} or more a shift if Welch's test also found it at 5 %, under Bonferroni's correction."
)
UPDATING = (
    "Apart from the validation, we updated the model's intercept so that its mean prediction was the observed one, and "
    "its intercept and slope by a lightly penalised regression. Both were scored in "
    f"{UPDATING_FOLDS}-fold cross-validation by group within the cohort, repeated {UPDATING_REPEATS} times."
)


def _cohort(results: CohortResults) -> list[str]:
    everyone, noun, row = results.cohort.everyone, results.noun, results.row_noun
    total, labelled = len(everyone.units), len(results.predictions.ids)
    rows = "" if row == noun else f"{counted(len(everyone.images), row)} of "
    sentences = [
        f"The cohort {results.cohort.name} held {rows}{counted(total, noun)}. "
        + (
            f"All were scored, and the {labelled:,} with a label were analysed"
            if labelled < total
            else "All were scored and analysed"
        )
        + f" ({class_counts(results, results.predictions.labels)})."
    ]
    if reasons := [f"{counted(each.images, row)} because {each.reason}" for each in everyone.left_out]:
        sentences.append(f"Beforehand we left out {listed(reasons)}.")
    return sentences


def _overlap(validation: Validation) -> str:
    if seen := sum(len(each.cohort.seen) for each in validation.cohorts):
        return f"Of these, {counted(seen, 'patient')} had taken part in training."
    if validation.model.unchecked:
        return "The software could not establish that none of them had taken part in training."
    return "None had the id, the group or any file's content of a patient who took part in training."


def _decisions(results: CohortResults) -> list[str]:
    if results.target.predicts_classes:
        return [f"Each {results.noun} was classified by {results.decision_rule}."]
    fitted = "prediction intervals" if results.target.interval_columns else "cut-points of the risk groups"
    return [f"The {fitted} came from the development cohort's out-of-fold predictions."]


def _by_cohort(validation: Validation) -> list[str]:
    is_repeated = len(validation.cohorts) > 1 and len(validation.first.verdict_rows)
    return ["Each cohort was tested by itself, and nothing was adjusted for their number."] if is_repeated else []


def validation_checklist(validation: Validation) -> dict[str, Table]:
    def answered(name: str, where: str) -> str:
        return where if any(len(getattr(each.clinical, name)) for each in validation.cohorts) else ""

    items = [
        *(each for each in FOR_THE_AUTHORS if each.tripod != "12f, 24"),
        Item("Which parts of the data were used", "", "10", "Methods: data, and the arms", "Why those parts"),
        Item("Missing data", "11", "12", "Participants; Methods: data", "Why they were missing"),
        Item("The size of the study", "10", "21", "Participants", "How the size was decided"),
        Item("How the predictions were calculated", "12g", "22, 27", "Methods: model, and the arms"),
        Item("The model's output and threshold", "15", "", "Methods: measures", "Why that threshold"),
        Item("Measures, intervals and tests", "12e", "28, 29", "Methods: measures"),
        Item(
            "Who was included and who was left out", "20a", "35", "Participants", "Anyone left out before the listing"
        ),
        Item(
            "The participants' characteristics",
            "20b",
            "36",
            "Participants: Table 1",
            "Dates, and columns that it lacks",
        ),
        Item(
            "A test on outside data, and how those differ", "16, 20c", "33", "Participants", "Setting and eligibility"
        ),
        Item("Performance, with its uncertainty", "23a", "37, 38", "The summary; Results"),
        Item("Fairness, and results in subgroups", "14, 23a", "", answered("subgroups", "Results"), "See --subgroup"),
        Item("Differences between sites", "12d, 23b", "", answered("sites", "Results"), "See --site-column"),
        Item("Any updating of the model", "12f, 24", "", answered("updating", "Updating; Methods: updating")),
        Item("Limitations", "26", "40", "The summary's cautions", "Those of the data and the setting"),
        Item("Software", "", "23", "Methods: software; Provenance"),
        Item("What the model looked at", "", "31", to_add="cvrunner explain draws it"),
    ]
    return checklist_tables(items)
