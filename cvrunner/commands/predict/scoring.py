"""Scores one cohort with a trained model, for `predict` and `validate` alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.aggregation.ensemble import prediction_tables
from cvrunner.aggregation.rules.users_rules import Rule
from cvrunner.audit.checks import Audit, audit_of_target
from cvrunner.commands.predict.members import feature_folders, fitted_members, stored_rules
from cvrunner.commands.predict.new_patients import Needs, NewPatients, read_new_patients
from cvrunner.config.users_model import Model
from cvrunner.core.errors import InputError
from cvrunner.core.model_ids import ModelId
from cvrunner.core.phrases import bullets, counted, truncated_list
from cvrunner.core.progress import Progress
from cvrunner.core.units import unit_columns, units_of
from cvrunner.inputs.intake import NewRows
from cvrunner.inputs.measurements import feature_moments
from cvrunner.inputs.workspace import Workspace, temporary_scratch
from cvrunner.runs.arms import restore_arm, trained_arm
from cvrunner.runs.trained import TrainedModel, arms_used
from cvrunner.runs.validation import ScoredCohort


@dataclass(frozen=True)
class PredictOptions:
    """The arguments of `cvrunner.predict` explain these."""

    methods: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    allow_seen: bool = False
    trust_remote_code: bool = False
    models: Sequence[Model] = ()


class Scorer:
    """It has checked that the wanted models can run, and asks of a cohort only what those read."""

    def __init__(self, model: TrainedModel, wanted: Sequence[ModelId], options: PredictOptions) -> None:
        record = model.record
        self.model, self.wanted, self._options, self.arms = model, wanted, options, arms_used(record, wanted)

        def is_free(each: ModelId) -> bool:
            return not record.rules[each[1]].is_users and set(arms_used(record, [each])) <= set(self.arms)

        # Our other rules cost little, and some give the images' attention.
        models = [each for each in model.models if each in wanted or is_free(each)]
        self._rules = stored_rules(record, list(dict.fromkeys(method for _, method in models)), options.rules)
        self.folds = model.folds(models)
        self._trained = [name for name in self.arms if name in record.trained_arms]
        for name in self._trained:  # a user's model must be at hand
            restore_arm(record, name, Path(), None, False, options.models)

    @property
    def members(self) -> int:
        return sum(len(fold.fits) for fold in self.folds)

    def read(
        self,
        data: Path | pd.DataFrame,
        settings: dict[str, Any],
        named: Sequence[str] = (),
        optional: Sequence[str] = (),
    ) -> NewPatients:
        """Reads a cohort, with the `named` columns and those of the `optional` ones that it has."""
        categories: dict[str, set[str]] = {}
        for members in (members for fold in self.folds for members in fold.predictor.column_models.values()):
            for name, known in (item for member in members for item in member.encoding.categories.items()):
                categories.setdefault(name, set()).update(known)
        needs = Needs(
            self.arms, feature_folders(self.model, self.arms, settings.get("features")), categories, named, optional
        )
        return read_new_patients(self.model, needs, data, settings)

    def score(self, new: NewPatients, progress: Progress, audits: bool = False) -> ScoredCohort:
        """Returns the predictions, of the model's own positive class. An audit also joins groups that share a row."""
        model, record, options = self.model, self.model.record, self._options
        new = new.of_target(record.target)
        with temporary_scratch() as scratch:
            arms = {
                name: trained_arm(
                    model, name, scratch, new.features.get(name), options.trust_remote_code, options.models
                )
                for name in self._trained
            }
            inputs = [arm.input for arm in arms.values()]
            rows = NewRows(
                inputs, workspace := Workspace(new.everyone, record.config, scratch, progress, scale=record.scale)
            )
            seen = self._allowed(self._seen(rows, new.everyone.images))
            audit = rows.audit() if audits else Audit(rows.measured, [], pd.DataFrame())
            everyone = audit.cohort
            progress.say(f"Scoring with {counted(self.members, 'member')}.")
            members = fitted_members(model, self.folds, arms, workspace)
            patients, images, of_arms = prediction_tables(model.magnifications, members, self._rules, everyone)
            moments = feature_moments(inputs, everyone.images, np.arange(len(everyone.images)))
        patients = patients[pd.MultiIndex.from_frame(patients[["backbone", "method"]]).isin(self.wanted)]
        labelled = None
        if new.labelled:
            ids = [*unit_columns(everyone.images), "image"]
            places, own = (pd.MultiIndex.from_frame(each.images[ids]) for each in (everyone, new.labelled))
            # A column that predicts the label is no shortcut for a model that was trained elsewhere.
            audit = audit_of_target(audit, replace(new.labelled, patient_columns=None), places.get_indexer(own))
            labelled = replace(audit.cohort, patient_columns=new.labelled.patient_columns)
            units = units_of(labelled.images)
            labels = patients[ids[:-1]].merge(units, "left", on=ids[:-1])["label"].to_numpy()
            patients.insert(list(patients).index("backbone"), "label", labels)
        patients = patients.reset_index(drop=True)
        return ScoredCohort(
            everyone, labelled, patients, images, of_arms, seen, audit.findings if audits else [], moments, new.features
        )

    def _seen(self, rows: NewRows, images: pd.DataFrame) -> dict[str, set[str]]:
        """Returns the patients who trained or calibrated a member, each under the first thing that shows it."""
        matches: dict[str, Any] = self.model.seen_ids(self.folds, images)
        for content, (column, manifest) in rows.contents.items():
            is_known = self.model.seen_contents(self.folds, column, manifest.hashes)
            matches[content] = np.array(is_known) & ~np.array(manifest.is_blank)
        seen: dict[str, set[str]] = {}
        for reason, mask in matches.items():
            if new := set(images.loc[mask, "patient"]).difference(*seen.values()):
                seen[f"by {reason}"] = new
        return seen

    def _allowed(self, seen: dict[str, set[str]]) -> set[str]:
        if seen and not self._options.allow_seen:
            heading = "The run was trained on these patients. Leave them out, or score them anyway with --allow-seen:"
            raise InputError(bullets(heading, (f"{why}: {truncated_list(sorted(who))}" for why, who in seen.items())))
        return set().union(*seen.values())
