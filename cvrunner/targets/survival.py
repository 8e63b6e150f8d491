"""A time to an event. A model gives a log hazard ratio, and its fold turns that into the risk at a horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, plain_number
from cvrunner.targets.batched_linear import BatchedSolver
from cvrunner.targets.calibration import SLOPE_RIDGE, TEMPERATURE_BOUNDS, Calibrator
from cvrunner.targets.concordance import concordance
from cvrunner.targets.cox import FollowUp, Hazards, PartialLikelihood, fit_cox
from cvrunner.targets.interface import LEAST_PROBABILITY, Target, ThresholdCriterion, Vocabulary
from cvrunner.targets.linear import Linear
from cvrunner.targets.metrics import Metric
from cvrunner.targets.survival_metrics import (
    AurocAtHorizon,
    CoxSlope,
    FoldAurocAtHorizon,
    HarrellsC,
    ObservedOverExpected,
    UnosC,
    WeightedBrier,
)

if TYPE_CHECKING:
    from torch import Tensor

RISK_GROUPS = ("low", "intermediate", "high")
TERTILES = (1 / 3, 2 / 3)
# A horizon is refused with fewer patients on either side of it than the first, and gets a note below the second.
MIN_PATIENTS, FEW_PATIENTS = 5, 20
# The same holds for the chance of being followed that long, whose inverse is the greatest weight of a patient.
MIN_UNCENSORED, LOW_UNCENSORED = 0.05, 0.15
# This keeps a calibration slope finite where the scores order every event.
WEAK_RIDGE = 1e-3


@dataclass(frozen=True)
class Survival(Target):
    """A label is the time of follow-up, negated where it was censored.

    A calibrated logit is the logarithm of the cumulative hazard at the horizon. A fit's own logits lack the baseline
    hazard, so one fit serves every horizon.
    """

    classes: tuple[str, ...] = ("censored", "event")
    horizon: float = 1
    time_unit: str = field(default="", compare=False)  # days, months or years, where that is known
    event: str = field(default="", compare=False)  # how the table marks one, as in "'dead' in the column status"

    kind = "survival"
    label_keys = ("time_column", "event_column", "start_column", "time_unit", "horizon", "event", "censored")
    threshold_criterion = ("tertiles", 0)

    paired_metrics = ("brier", "c_index", "uno_c", "auroc", "auroc_per_fold")
    discrimination_metric = "c_index"
    headline_metrics = ("uno_c", "auroc", "observed_over_expected", "calibration_slope")
    agreement_metric = "uno_c"
    subgroup_metrics = ("c_index", "brier", "observed_over_expected")
    image_metrics = ("c_index", "brier")

    words = Vocabulary(
        outcome="the time to an event",
        prediction="risk",
        predictions="risks",
        logit="log hazard",
        regression="Cox regression",
        no_skill="the Kaplan-Meier risk of all",
        strata="event and time",
        too_little="no event",
        too_small="too few groups with an event",
        validation_score="Cox loss",
        selection_score="Brier score",
        search_loss="Cox loss",
        distrust="Do not take them at face value.",
    )
    class_noun = "status"
    required_classes = "patients with an event"
    ratio_name = "hazard_ratio"
    loss_name = (
        "the full likelihood of a proportional hazards model, with the training patients' Nelson-Aalen estimate as "
        "its baseline hazard"
    )
    metric_notes = (
        "Harrell's C, over all follow-up, and Uno's C, up to the horizon, were computed within each fold and then "
        "averaged, because scores of different models cannot be ranked together.",
        "At the horizon we report the cumulative/dynamic AUROC, the Brier score, the Kaplan-Meier risk over the mean "
        "predicted risk, and the slope of a Cox regression on the complementary log-log of the risk.",
        "Uno's C, the AUROC and the Brier score were weighted by the inverse of the reverse Kaplan-Meier estimate of "
        "all scored patients, which assumes that censoring is independent of prognosis.",
        "The 95 % confidence intervals took groups as independent, and came from influence functions. They were "
        "widened for the overlap of any folds' training sets.",
        "Clinical utility was shown as net benefit at the horizon. Competing events were not modelled.",
    )

    # Labels

    def until_horizon(self, labels: np.ndarray) -> FollowUp:
        return FollowUp.of(labels, self.horizon)

    def reach_horizon(self, follow_up: FollowUp) -> np.ndarray:
        """Returns who is known to be free of the event at the horizon. One who was censored on that very day is."""
        return (follow_up.times == self.horizon) & ~follow_up.events

    def status_at_horizon(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns who had the event by the horizon, and weights for censoring. One who was lost before it weighs 0."""
        follow_up = self.until_horizon(labels)
        return follow_up.events, (follow_up.events | self.reach_horizon(follow_up)) / follow_up.uncensored

    def check_labels(self, labels: np.ndarray) -> list[str]:
        follow_up, times = self.until_horizon(labels), np.abs(labels)
        events, reached = int(follow_up.events.sum()), self.reach_horizon(follow_up)
        uncensored = follow_up.uncensored[reached].min() if reached.any() else 0
        spread = "The times have a median of {}, and run from {} to {}.".format(
            *map(self.duration, np.quantile(times, [0.5, 0, 1]))
        )
        advice = f"{spread} The horizon is in the unit of the times."
        early = f"only {counted(events, 'patient')} had the event by the horizon of {self.duration(self.horizon)}"
        late = (
            f"only {reached.sum():,} of {len(labels):,} patients were followed to the horizon of "
            f"{self.duration(self.horizon)} without the event"
        )
        if events < MIN_PATIENTS:
            raise InputError(f"--horizon: {early}, of {np.sum(labels >= 0):,} who ever had it. {advice}")
        if reached.sum() < MIN_PATIENTS or uncensored < MIN_UNCENSORED:
            raise InputError(f"--horizon lies beyond nearly all follow-up: {late}. Choose an earlier one. {advice}")
        doubts = [early] if events < FEW_PATIENTS else []
        doubts += [late] if reached.sum() < FEW_PATIENTS or uncensored < LOW_UNCENSORED else []
        return [f"The scores at the horizon rest on few patients: {doubt}." for doubt in doubts]

    def class_of(self, labels: np.ndarray) -> np.ndarray:
        return (np.asarray(labels) >= 0).astype(int)

    @property
    def needed_classes(self) -> list[int]:
        return [1]

    def is_informative(self, labels: np.ndarray) -> bool:
        follow_up = FollowUp.of(np.asarray(labels))
        return bool((follow_up.places[follow_up.events] < follow_up.places.max()).any())

    def duration(self, time: float) -> str:
        return f"{plain_number(time)} {self.time_unit}".strip()

    @property
    def summary(self) -> str:
        return "; ".join([*([f"an event is {self.event}"] if self.event else []), self.at_horizon])

    @property
    def at_horizon(self) -> str:
        """This phrase says what is predicted, as in `risk at 5 years`."""
        return f"risk at {'' if self.time_unit else 'time '}{self.duration(self.horizon)}"

    def counts(self, labels: Any) -> str:
        censored, events = self.class_counts(labels)
        return f"{events:,} with an event, {censored:,} censored"

    @property
    def scored_as(self) -> str:
        return f"{self.kind} at {self.horizon!r}"

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Returns the events by the horizon, so weighted for censoring that their mean is the Kaplan-Meier risk."""
        events, weights = self.status_at_horizon(labels)
        return (events * weights)[:, None]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Cuts the events and the censored at the median time, not the horizon, so every horizon has the same folds."""
        times = np.abs(labels)
        return 2 * self.class_of(labels) + (times > np.median(times))

    def labels_for_rules(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack([np.abs(labels), labels >= 0])

    # From logits to risks

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp(np.minimum(logits, 50)))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))

    @property
    def threshold_columns(self) -> list[str]:
        return [f"threshold_{name}" for name in RISK_GROUPS[1:]]

    def choose_thresholds(
        self, criterion: ThresholdCriterion, probabilities: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        return np.quantile(probabilities[:, 0], TERTILES)

    def with_decisions(self, table: pd.DataFrame, models: list[pd.Series]) -> pd.DataFrame:
        """The decision is the risk group. Risks that came without cut-points are cut at their own tertiles."""
        risks, cuts = table["risk"].groupby(models), table.reindex(columns=self.threshold_columns)
        for name, share in zip(self.threshold_columns, TERTILES, strict=True):
            cuts[name] = cuts[name].fillna(risks.transform("quantile", share))
        groups = self.decisions_at(self.values(table, "probability"), cuts.to_numpy())
        return table.drop(columns="decision", errors="ignore").assign(**cuts, decision=groups)

    # Fitting

    def training_targets(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns each row's event, and the logarithm of the Nelson-Aalen hazard that it was exposed to."""
        follow_up = FollowUp.of(labels)
        exposure = Hazards(follow_up, np.zeros(len(labels)), weights).expected / weights
        return np.column_stack([follow_up.events, np.log(np.maximum(exposure, LEAST_PROBABILITY))])

    @property
    def training_width(self) -> int:
        return 2

    def loss(self, logits: "Tensor", encoded: "Tensor", weights: "Tensor") -> "Tensor":
        """Given a baseline hazard, the likelihood is Poisson's. Unlike Cox's, it needs no risk set in the batch."""
        from torch.nn.functional import poisson_nll_loss

        return (weights * poisson_nll_loss(logits + encoded[:, 1:], encoded[:, :1], reduction="none")).mean()

    def total_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return Hazards(FollowUp.of(labels), logits[..., 0], weights).loss

    def search_loss(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        return self.total_loss(self.logits(probabilities)[None], labels, np.ones((1, len(labels)))).item() / len(labels)

    def fit_linear(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> Linear:
        slopes, intercepts = BatchedSolver(features).solve(PartialLikelihood(FollowUp.of(labels)), weights, c)
        return Linear(slopes, np.zeros_like(intercepts))

    def baseline(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return Hazards(FollowUp.of(labels), logits[..., 0], weights).log_baseline(self.horizon)[:, None]

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, affine: bool) -> Calibrator:
        """There is no risk without a baseline hazard, so the calibration is always affine."""
        slopes = fit_cox(FollowUp.of(labels), logits[None, ..., 0], weights, WEAK_RIDGE)[:, 0]
        temperatures = 1 / slopes.clip(1 / TEMPERATURE_BOUNDS[1], 1 / TEMPERATURE_BOUNDS[0])
        return Calibrator(temperatures, self.baseline(logits / temperatures[:, None, None], labels, weights))

    def fit_recalibration(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """It ends the follow-up at the horizon, since a hazard ratio may fade with time."""
        slopes = fit_cox(self.until_horizon(labels), logits[..., 0].transpose(2, 0, 1), weights, SLOPE_RIDGE)
        return np.hstack([self.baseline(np.einsum("rk,rikw->riw", slopes, logits), labels, weights), slopes])

    # Scoring

    def concordance(self, labels: np.ndarray, scores: np.ndarray) -> float:
        follow_up = FollowUp.of(labels)
        return concordance(follow_up.places, follow_up.events.astype(float), scores[:, 0])

    def error_sizes(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        events, weights = self.status_at_horizon(labels)
        return np.abs(events - probabilities[:, 0]) * (weights > 0)

    @property
    def metrics(self) -> list[Metric]:
        at_horizon = AurocAtHorizon, FoldAurocAtHorizon, WeightedBrier, ObservedOverExpected, CoxSlope
        return [kind(self) for kind in (HarrellsC, UnosC, *at_horizon)]

    # Words and tables

    def describe_task(self, names: Sequence[str], column: str | None) -> str:
        return f"Predicting {column or 'the time to an event'}: the {self.at_horizon}"

    def describe_outcome(self, column: str | None) -> str:
        return self.words.outcome  # `describe_classes` names the column

    def describe_classes(self, names: Sequence[str]) -> list[str]:
        marked = [f"An event is {self.event}."] if self.event else []
        return [*marked, f"The prediction is the {self.at_horizon} (the horizon)."]

    def describe_labels(self, labels: Any) -> list[str]:
        follow_up = FollowUp.of(np.asarray(labels))
        reverse = FollowUp(follow_up.times, ~follow_up.events)
        median = reverse.times[reverse.survival <= 0.5]
        stated = (
            [f"The median follow-up was {self.duration(median.min())} (reverse Kaplan-Meier)."] if len(median) else []
        )
        return [*stated, "Every Cox regression treated tied times by Breslow's method."]

    def measured(self, labels: Any) -> dict[str, np.ndarray]:
        return {f"{self.time_unit or 'time'} to event or last contact": np.abs(np.asarray(labels))}

    def describe_label(self, label: Any) -> str:
        return f"{self.classes[int(label >= 0)]} at {self.duration(abs(label))}"

    def describe_calibration(self, logits: str, row: str, noun: str, affine: bool) -> str:
        return (
            f"Each arm's {logits} were scaled by the slope of a Cox regression, with each {noun} weighted equally, and "
            "became risks at the horizon by Breslow's baseline hazard."
        )

    def describe_decision(self, names: Sequence[str], noun: str) -> str:
        return (
            f"{noun.capitalize()}s were put into three risk groups at the tertiles of risk: those of the out-of-fold "
            f"predictions for their fold's training {noun}s, or for predictions made elsewhere their own. The groups "
            "were compared by a robust log-rank test for trend, stratified by fold. Its variance was multiplied by "
            f"2 − 1/k for k folds, because each fold's {noun}s train the other folds' models."
        )

    def column_names(self, name: str) -> list[str]:
        return ["risk" if name == "probability" else name]

    def published(self, patients: pd.DataFrame) -> pd.DataFrame:
        table = patients.rename(columns={"label": "time", "decision": "risk_group"})
        table["risk_group"] = np.array(RISK_GROUPS)[table["risk_group"]]
        table.insert(list(table).index("risk") + 1, "score", self.logits(table["risk"].to_numpy()))
        if "label" in patients:
            table["time"] = patients["label"].abs()
            table.insert(list(table).index("time") + 1, "event", self.class_of(patients["label"].to_numpy()))
        return table

    def explained(self, probabilities: np.ndarray, of_class: str | None) -> tuple[int, str, str]:
        if of_class:
            raise InputError("--class is for classes. For survival, the map shows what raises the hazard.")
        return 1, "the event", f"{probabilities[0]:.2f}"
