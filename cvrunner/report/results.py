"""The reducer: everything that a report says, as tables."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cvrunner.aggregation.calibration import TEMPERATURE_BOUNDS
from cvrunner.aggregation.methods import PAIR
from cvrunner.errors import some
from cvrunner.evaluation.comparisons import FEW_GROUPS, Pair, comparisons_table, standard_pairs
from cvrunner.evaluation.images import calibration_table, ensemble, image_metrics_table, members_table
from cvrunner.evaluation.metrics import metrics_table
from cvrunner.evaluation.predictions import Predictions, Series, series_in
from cvrunner.report.stored import StoredRun

FEATURED_METHODS = ("hierarchical", "platt", "attention", "attention_anchored")
MOST_FEATURED = 6
# Nine in ten of a collapsed network's probabilities lie this near to 0.5.
COLLAPSED_WITHIN = 0.1


@dataclass(frozen=True)
class RunResults:
    """What a run has beyond patient probabilities."""

    stored: StoredRun
    held_out_images: pd.DataFrame
    calibration: pd.DataFrame
    image_metrics: pd.DataFrame
    members: pd.DataFrame
    validation: tuple[pd.DataFrame, pd.DataFrame] | None  # a fixed split's patient and image metrics


@dataclass(frozen=True)
class Results:
    patients: pd.DataFrame
    reference: Series
    pairs: list[Pair]
    declared: list[Pair] = field(default_factory=list)
    classes: tuple[str, str] = ("negative", "positive")
    bins: int = 5
    seed: int = 42
    notes: list[str] = field(default_factory=list)
    run: RunResults | None = None
    sources: dict[str, str] = field(default_factory=dict)  # what `compare` read

    @property
    def of_run(self) -> RunResults:
        assert self.run, "only a run has images and fits"
        return self.run

    @cached_property
    def featured(self) -> list[Series]:
        """The few methods that a figure has room for; chosen by name, never by score."""
        series = list(self.predictions.probabilities)
        wanted = [self.reference, *(each for pair in self.declared for each in pair)]
        if self.run:
            wanted += [(b, m) for b, m in series if b in (self.reference[0], PAIR) and m in FEATURED_METHODS]
            wanted += [(b, m) for b, m in series if m == "mean"]
        return list(dict.fromkeys(wanted + series))[:MOST_FEATURED]

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.of(self.patients)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return metrics_table(self.predictions, self.bins, self.seed)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons_table(self.predictions, self.pairs, self.declared)

    @property
    def brier(self) -> pd.DataFrame:
        """The comparisons that carry a verdict."""
        return self.comparisons[self.comparisons["metric"] == "brier"]

    @property
    def warnings(self) -> list[str]:
        groups = self.predictions.group_count
        few = f"Only {groups} groups were scored; below {FEW_GROUPS}, the intervals and p-values are rough."
        return [few] * (groups < FEW_GROUPS) + self.notes


def reduce_run(stored: StoredRun) -> Results:
    record, config = stored.record, stored.record["config"]
    bins, seed = config["ece_bins"], config["seed"]
    held_out = ensemble(stored.image_predictions, stored.images, "test")
    validation = None
    if record["design"] == "fixed-split":
        validation = (
            metrics_table(Predictions.of(stored.patients("validation")), bins, seed),
            image_metrics_table(ensemble(stored.image_predictions, stored.images, "validation"), bins),
        )
    run = RunResults(
        stored,
        held_out,
        calibration_table(held_out, stored.temperatures, bins),
        image_metrics_table(held_out, bins),
        members_table(stored.image_predictions, stored.images),
        validation,
    )
    patients = stored.patients("test")
    return Results(
        patients,
        (record["primary"], "mean"),
        standard_pairs(series_in(patients), record["primary"]),
        [(tuple(method), tuple(reference)) for method, reference in record["primary_comparisons"]],
        tuple(record["classes"]),
        bins,
        seed,
        [
            *record["notes"],
            *(finding["text"] for finding in record.get("audit", []) if finding["found"]),
            *_run_warnings(run),
        ],
        run,
    )


def _run_warnings(run: RunResults) -> list[str]:
    record, warnings = run.stored.record, []
    if record["primary_comparisons"] and not record["declared_before_training"]:
        warnings.append(
            "The primary comparisons were declared after this folder held results: read them as exploratory."
        )
    if not (trials := run.stored.trials).empty and len(failed := trials[trials["state"] == "failed"]):
        names = (f"{t.backbone} repeat {t.repeat} fold {t.fold} trial {t.trial}" for t in failed.itertuples())
        warnings.append(
            f"{len(failed):,} of {len(trials):,} trials failed ({some(names, 3)}). The first: {failed['error'].iloc[0]}"
        )
    attention = run.stored.patients("test").query("method == 'attention'")["probability"]
    if len(attention) and (attention - 0.5).abs().quantile(0.9) < COLLAPSED_WITHIN:
        warnings.append(
            f"attention gives nearly every patient about 0.5 ({attention.min():.2f} to {attention.max():.2f}): the "
            "study's stopping rule tends to keep an almost untrained network. Its scores then say little about "
            "attention as such; see attention_anchored."
        )
    advice = "Try another backbone, a larger probe_c, or check the labels."
    if not record["config"]["frozen"]:
        advice = "Try more --epochs, --frozen, or another --learning-rate (1e-3 suits a small cohort)."
    for backbone, members in run.members.groupby("backbone", sort=False):
        if len(flat := members[members["no_better_than_constant"]]):
            which = some((f"repeat {row.repeat} member {row.fold}.{row.member}" for row in flat.itertuples()), 3)
            warnings.append(
                f"{backbone}: {len(flat)} of {len(members)} members did no better than a constant prediction on their "
                f"validation images ({which}). {advice}"
            )
    causes = "separate the classes perfectly, or are tiny", "carry almost no signal, or are huge"
    for backbone, temperatures in run.calibration.groupby("backbone", sort=False)["temperature"]:
        for bound, cause in zip(TEMPERATURE_BOUNDS, causes, strict=True):
            if count := int((temperatures == bound).sum()):
                warnings.append(
                    f"{backbone}: the temperature stopped at its bound of {bound:g} in {count} of {len(temperatures)} "
                    f"folds; the logits that it was fitted on {cause}."
                )
    return warnings
