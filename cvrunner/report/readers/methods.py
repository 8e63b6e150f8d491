"""Writes the methods text of a reader study."""

from cvrunner.core.versions import VERSION
from cvrunner.evaluation.readers import ReaderResults
from cvrunner.evaluation.readers.matched_sensitivity import DRAWS
from cvrunner.report.readers.summary import design_in_words
from cvrunner.report.readers.wording import PHRASES
from cvrunner.report.wording import listed


def methods_text(results: ReaderResults) -> list[tuple[str, str]]:
    study, tests = results.study, results.tests
    metrics = listed(PHRASES[each.name].replace("AUROC", "empirical AUROC") for each in results.reader_metrics)
    is_grouped = study.groups.max() + 1 < len(study.groups)
    resampled = "groups of related cases, such as those of one patient" if is_grouped else "cases"
    sentences = [
        f"We computed each reader's {metrics}, and averaged over the readers with equal weights.",
        "Intervals and tests follow the Obuchowski-Rockette method, with readers and cases both random, Hillis's "
        f"degrees of freedom, and covariances from a jackknife over {resampled}.",
    ]
    if (tests["condition"].isin(study.readings)).any():
        sentences.append("Each pair of conditions was compared on its own ratings, by the readers who read under both.")
    if study.model:
        sentences.append("The model was taken as fixed, and compared with each reader on the cases that reader rated.")
        if (repeats := len(study.model.scores)) > 1:
            sentences.append(
                f"Its results were computed in each of {repeats} repeats of cross-validation, and averaged."
            )
    if results.matched:
        sentences.append(
            "Its sensitivity was also read from its empirical ROC curve at each reader's specificity, and compared "
            f"with that reader's, with covariances from {DRAWS:,} bootstrap resamples, stratified by class."
        )
    if tests.duplicated("metric").any():
        sentences.append("The p-values of each metric were adjusted by Holm's method, and the intervals were not.")
    if len(tests):
        sentences.append("Tests were two-sided at 5 %, without adjustment for the number of metrics.")
    kinds = ["on the positive and negative readings"] * (study.scale.threshold is not None)
    kinds += ["with quadratic weights on the ratings"] * study.scale.is_graded
    sentences.append(f"Agreement was measured by Fleiss's kappa {listed(kinds)}, with jackknife intervals.")
    sentences.append(f"We used cvrunner {VERSION}.")
    return [("Design", " ".join(design_in_words(study))), ("Statistics", " ".join(sentences))]
