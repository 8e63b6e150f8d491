"""Finds what should worry the reader in the cohort, the scores and the fits, and says what to do about it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import SELECTED, model_name
from cvrunner.core.phrases import quoted, truncated_list
from cvrunner.core.units import unit_columns
from cvrunner.evaluation.paired import FEW_GROUPS
from cvrunner.report.wording import capitalised, number
from cvrunner.runs.legacy.upgrade import has_sites_as_groups
from cvrunner.runs.record import FindingRecord
from cvrunner.targets.calibration import TEMPERATURE_BOUNDS

if TYPE_CHECKING:
    from cvrunner.report.results import Results
# Nine in ten of a collapsed network's probabilities lie this near to 0.5.
COLLAPSED_WITHIN = 0.1
# A smaller rise in a Brier score does not show in print.
VISIBLE_HARM = 0.001
MAGNIFICATION_CHECK = "Magnification mix"
USUAL_AUDIT_ADVICE = "Correct the cohort if that is a mistake; if it is not, say so in the paper."
SHORTCUT_ADVICE = "Say so in the paper, and test the model on patients for whom that does not hold."
AUDIT_ADVICE = {
    **dict.fromkeys(("Image size", "Bag size", "Site", MAGNIFICATION_CHECK), SHORTCUT_ADVICE),
    "Patient columns": "",  # its finding gives its own
}


@dataclass(frozen=True)
class Concern:
    text: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


def find_concerns(results: "Results") -> list[Concern]:
    """Returns the gravest concerns first, because the page folds the later ones away."""
    checks = [few_groups, probabilities_without_skill]
    if results.run:
        checks = [audit_findings, pooled_sites, late_declaration, *checks, harmful_calibration, loading_warnings]
        checks += [underfitted_members, failed_trials, sites_as_groups, bounded_temperatures, collapsed_attention]
        checks += [missing_refits, unused_labels]
    found = [*(concern for check in checks for concern in check(results)), *map(Concern, results.notes)]
    return list({concern.text: concern for concern in reversed(found)}.values())[::-1]


def audit_findings(results: "Results") -> Iterator[Concern]:
    for finding in results.record.audit:
        if finding.found:
            advice = AUDIT_ADVICE.get(finding.check, USUAL_AUDIT_ADVICE)
            yield Concern(printed_finding(results, finding)[1], advice)


def printed_finding(results: "Results", finding: FindingRecord) -> tuple[str, str]:
    """Returns the name and the result of one of the audit's checks, with the study's word for a magnification."""
    if finding.check != MAGNIFICATION_CHECK:
        return finding.check, finding.text
    check = f"{capitalised(results.run_results.magnification_noun)} mix"
    # The audit stores a shortcut that it found as a sentence whose subject is the name of the check.
    return check, check + finding.text.removeprefix(finding.check) if finding.found else finding.text


def late_declaration(results: "Results") -> Iterator[Concern]:
    if results.declared and not results.record.declared_before_training:
        yield Concern(
            "The primary comparisons, or their metric or margin, were declared after this folder held results.",
            "Read them as exploratory, and confirm them on other patients.",
        )


def sites_as_groups(results: "Results") -> Iterator[Concern]:
    if has_sites_as_groups(results.record):
        yield Concern(
            f"An earlier cvrunner stored `{results.record.config.group_by}` in place of this run's groups, so the "
            "statistics count its values as their sample.",
            "Repeat the run's command to correct that; it trains nothing again.",
        )


def missing_refits(results: "Results") -> Iterator[Concern]:
    stored = results.stored
    is_older = not any(arm.settings for arm in stored.record.arms.values())
    wanted = stored.record.design == "cv" and results.pairs and results.predictions.group_count >= FEW_GROUPS
    if is_older and wanted and not stored.refits:
        yield Concern(
            "An earlier cvrunner stored this run without refits, so its comparisons use the older tests.",
            "Repeat the run's command to add the refits that its design allows; it trains no network again.",
        )


def unused_labels(results: "Results") -> Iterator[Concern]:
    stored = results.stored
    config, models = stored.record.config, results.predictions.probabilities
    known: set[str | None] = {*results.target.classes, *map(model_name, models), *chain(*models)}
    known |= {*stored.images, config.label_column, config.magnification_column, *config.subgroup}
    known |= set(map(str, results.target.written_labels(np.arange(len(results.classes)))))
    known |= {*stored.magnifications, *results.sites_held_out}
    known |= {column for arm in stored.record.arms.values() for column in arm.columns}
    known |= set(() if stored.columns is None else stored.columns)
    if unused := [key for key in results.labels if key not in known]:
        yield Concern(
            f"`labels` names {quoted(unused)}, which is no arm, method, class or column of this run.",
            "Check the spelling.",
        )


def few_groups(results: "Results") -> Iterator[Concern]:
    if (groups := results.predictions.group_count) < FEW_GROUPS:
        yield Concern(
            f"Only {groups} groups were scored; below {FEW_GROUPS}, the intervals and p-values are rough.",
            "Report this as a pilot study.",
        )


def probabilities_without_skill(results: "Results") -> Iterator[Concern]:
    metric = results.proper_score
    score = results.metric_row(results.reference, metric)["estimate"]
    no_skill = results.clinical.no_skill_score(metric)
    if score >= no_skill > 0:
        advice = "Do not read them as risks."
        record = results.record if results.run else None
        # An arm of columns alone is never calibrated.
        if record and record.config.calibration != "affine" and record.primary in (*record.trained_arms, *SELECTED):
            advice += " If the AUROC is good, try `calibration: affine`."
        yield Concern(
            f"The probabilities of {results.names.model(results.reference)} are no better than giving every "
            f"{results.noun} the same ones: the {results.target.metric(metric).phrase} is {number(score)}, and "
            f"{number(no_skill)} with no skill.",
            advice,
        )


def pooled_sites(results: "Results") -> Iterator[Concern]:
    if not results.sites_held_out:
        return
    pooled = number(results.metric_row(results.reference, "auroc")["estimate"])
    cause = "Each site was scored by other models, so pooling mixes skill with differences between sites."
    if (mean := results.clinical.mean_site_auroc) is None:
        text = f"No site has an AUROC of its own, as each holds one class. Pooled, it is {pooled}."
        yield Concern(f"{text} {cause}", "Report each site's accuracy, and do not rest a claim on the pooled AUROC.")
    else:
        text = f"The sites' own AUROCs average {number(mean['estimate'])}, and pooling them gives {pooled}."
        yield Concern(f"{text} {cause}", "Report the sites' mean and spread. The curves and comparisons are pooled.")


def harmful_calibration(results: "Results") -> Iterator[Concern]:
    target, harmed = results.target, []
    stages = [*target.column_names("before"), *target.column_names("after")]
    for arm, images in _by_arm(results.run_results.held_out_images):
        means = images.groupby(["repeat", *unit_columns(images), "label"], as_index=False)[stages].mean()
        before, after = (
            target.metric("brier").estimate(means["label"].to_numpy(), target.values(means, stage))
            for stage in ("before", "after")
        )
        if after - before >= VISIBLE_HARM:
            whose = " before its columns were added" if results.record.arms[arm].columns else ""
            harmed.append(f"from {number(before)} to {number(after)} for {results.names.of(arm)}{whose}")
    if harmed:
        advice = "Try `calibration: affine`, which can also shift the probabilities towards the classes' shares."
        if results.record.config.calibration == "affine":
            advice = f"There may be too few {results.noun}s to fit it. Report both scores."
        yield Concern(
            f"Calibration made the Brier score worse: {truncated_list(harmed, 4, '; ')}. That is the step which "
            "rescales a model's probabilities.",
            advice,
        )


def loading_warnings(results: "Results") -> Iterator[Concern]:
    for backbone in filter(None, map(results.record.backbones.get, results.record.trained_arms)):
        yield from map(Concern, backbone.warnings)


def underfitted_members(results: "Results") -> Iterator[Concern]:
    by_advice = defaultdict(list)
    for name, members in _by_arm(results.run_results.members):
        if count := members["no_better_than_constant"].sum():
            advice = text.advice if (text := results.record.arms[name].text) else ""
            by_advice[advice].append(f"{count} of {len(members)} for {results.names.of(name)}")
    for advice, counts in by_advice.items():
        yield Concern(
            f"Some fitted models did no better than a constant prediction on their validation {results.row_noun}s: "
            f"{truncated_list(counts, 6, '; ')}. `members.csv` lists them.",
            advice,
        )


def failed_trials(results: "Results") -> Iterator[Concern]:
    trials = results.stored.trials
    if not trials.empty and len(failed := trials[trials["state"] == "failed"]):
        names = (f"{t.backbone} repeat {t.repeat} fold {t.fold} trial {t.trial}" for t in failed.itertuples())
        yield Concern(
            f"{len(failed):,} of {len(trials):,} trials failed ({truncated_list(names, 3)}). "
            f"The first: {failed['error'].iloc[0].rstrip('.')}.",
            "Narrow the search's ranges.",
        )


def bounded_temperatures(results: "Results") -> Iterator[Concern]:
    causes = "separate the classes perfectly, or are tiny", "carry almost no signal, or are huge"
    for arm, folds in _by_arm(results.run_results.calibration):
        for bound, cause in zip(TEMPERATURE_BOUNDS, causes, strict=True):
            if count := int((folds["temperature"] == bound).sum()):
                yield Concern(
                    f"{results.names.of(arm)}: the temperature, which rescales its probabilities, stopped at its "
                    f"bound of {bound:g} in {count} of {len(folds)} folds; the scores that it was fitted on {cause}.",
                    "Look at the calibration curve before you read its probabilities as risks.",
                )


def collapsed_attention(results: "Results") -> Iterator[Concern]:
    attention = results.target.values(results.held_out.query("method == 'attention'"), "probability")
    if len(attention) and np.quantile(np.abs(attention - 0.5), 0.9) < COLLAPSED_WITHIN:
        yield Concern(
            f"The method `attention` gives nearly every {results.noun} about 0.5 ({attention.min():.2f} to "
            f"{attention.max():.2f}): its stopping rule tends to keep an almost untrained network.",
            "Judge attention by `attention_anchored` instead.",
        )


def _by_arm(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("backbone", sort=False)) if len(table) else []
