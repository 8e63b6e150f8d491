"""One set of splits for several targets, stratified for all of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatchmethod

import numpy as np
import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.phrases import naturally_sorted
from cvrunner.splits.cross_validation import CrossValidation, LeaveOneOut, fold_members
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.members import ROLES, TEST, MemberSplit, Splitter, block_column, members_table, require_learnable
from cvrunner.targets.continuous import Continuous
from cvrunner.targets.interface import Target

UNKNOWN = -1


@dataclass(frozen=True)
class SharedSplits:
    """The patients of an `earlier` splits table keep their places, so that a new target moves nobody."""

    scheme: Splitter
    patients: pd.DataFrame  # one row a patient: patient, group and any site
    targets: Sequence[tuple[pd.DataFrame, Target]]  # each with its units
    earlier: pd.DataFrame | None = None

    @cached_property
    def members(self) -> list[MemberSplit]:
        """Each member has the role of every patient."""
        return self._members(self.scheme)

    @cached_property
    def table(self) -> pd.DataFrame:
        """This is the splits table, without labels."""
        return members_table(self._ranked, Continuous(), self.members).drop(columns="label")

    def check(self, units: pd.DataFrame, target: Target) -> None:
        """Refuses a target that leaves a member with an empty set, or nothing to learn from or to score."""
        require_learnable(units, target, members := self._of_units(units))
        labels = units["label"].to_numpy()[np.any([roles == TEST for _, roles in members], axis=0)]
        fault = target.metric(target.paired_metrics[0]).why_undefined(labels, target.encode(labels)[None])
        if fault or not target.is_informative(labels):
            raise InputError(
                f"Its held-out patients cannot be scored: {fault or f'they have {target.words.too_little}'}."
            )

    def of_target(self, units: pd.DataFrame, target: Target) -> pd.DataFrame:
        return members_table(units, target, self._of_units(units))

    def _of_units(self, units: pd.DataFrame) -> list[MemberSplit]:
        places = self._places(units)
        return [(member, roles[places]) for member, roles in self.members]

    @singledispatchmethod
    def _members(self, scheme: Splitter) -> list[MemberSplit]:
        """Any other scheme, such as the user's file, splits the patients as if they had one label."""
        members = scheme.split(self._ranked, Continuous()).groupby(["repeat", "fold", "inner"])["role"]
        return [(member, pd.Index(ROLES).get_indexer(roles)) for member, roles in members]

    @_members.register
    def _folds(self, scheme: CrossValidation) -> list[MemberSplit]:
        members, blocks = [], self.patients[block_column(self.patients)]
        for repeat in range(scheme.repeats):
            given = self._earlier(f"repeat == {repeat} and inner == 0 and role == 'test'", "fold")
            outer = deal(self._strata, blocks, np.ones(scheme.folds), [scheme.seed, repeat], given)
            for fold in range(scheme.folds):
                inner = outer - (outer > fold)
                if scheme.inner_folds != scheme.folds - 1:
                    inner = self._inner_folds(outer != fold, blocks, (repeat, fold), scheme)
                members += fold_members(outer == fold, inner, (repeat, fold), scheme.inner_folds)
        return members

    @_members.register
    def _sites(self, scheme: LeaveOneOut) -> list[MemberSplit]:
        members = []
        for fold, site in enumerate(naturally_sorted(self.patients["site"])):
            held_out = (self.patients["site"] == site).to_numpy()
            inner = self._inner_folds(~held_out, self.patients["group"], (0, fold), scheme)
            members += fold_members(held_out, inner, (0, fold), scheme.inner_folds)
        return members

    @_members.register
    def _one_split(self, scheme: FixedSplit) -> list[MemberSplit]:
        shares = [scheme.train_fraction, scheme.validation_fraction]
        given = np.max(
            [np.where(self._earlier(f"role == '{r}'", "fold") == 0, n, UNKNOWN) for n, r in enumerate(ROLES)], 0
        )
        blocks = self.patients[block_column(self.patients)]
        return [((0, 0, 0), deal(self._strata, blocks, np.array([*shares, 1 - sum(shares)]), [scheme.seed], given))]

    def _inner_folds(
        self, trains: np.ndarray, blocks: pd.Series, fold_id: tuple[int, int], scheme: CrossValidation | LeaveOneOut
    ) -> np.ndarray:
        (repeat, fold), inner = fold_id, np.full(len(trains), UNKNOWN)
        given = self._earlier(f"repeat == {repeat} and fold == {fold} and role == 'validation'", "inner")[trains]
        entropy = [scheme.seed, repeat, fold + 1]
        inner[trains] = deal(self._strata[trains], blocks[trains], np.ones(scheme.inner_folds), entropy, given)
        return inner

    def _earlier(self, condition: str, column: str) -> np.ndarray:
        # The one fold of a temporal validation is no fold of a cross-validation.
        if self.earlier is None or (self.earlier["fold"].max() == 0 and not isinstance(self.scheme, FixedSplit)):
            return np.full(len(self.patients), UNKNOWN)
        known = self.earlier.query(condition).set_index("patient")[column]
        return known.reindex(self.patients["patient"], fill_value=UNKNOWN).to_numpy()

    @cached_property
    def _strata(self) -> np.ndarray:
        """Each patient has a count of its units in every stratum of every target, after a column of ones."""
        columns = [np.ones((len(self.patients), 1))]
        for units, target in self.targets:
            strata = target.strata(units["label"].to_numpy())
            columns.append(counts := np.zeros((len(self.patients), strata.max() + 1)))
            np.add.at(counts, (self._places(units), strata), 1)
        return np.hstack(columns)

    @property
    def _ranked(self) -> pd.DataFrame:
        """These are the patients, labelled by their rank when those of like strata stand together."""
        table = self.patients.copy()
        table.insert(2, "label", np.argsort(np.lexsort(self._strata.T[::-1])))
        return table

    def _places(self, units: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.patients["patient"]).get_indexer(units["patient"])


def deal(
    strata: np.ndarray, blocks: pd.Series, shares: np.ndarray, entropy: list[int], given: np.ndarray
) -> np.ndarray:
    """Returns each patient's part, so that each part has about its share of every stratum. No block is cut.

    Blocks that hold much of some stratum go first, each to the part where it adds least to the chi-square of parts by
    strata. A block stays in any part that is `given` for one of its patients.
    """
    random, (block, names) = np.random.default_rng(entropy), pd.factorize(blocks, sort=True)
    counts, parts = np.zeros((len(names), strata.shape[1])), np.full(len(names), UNKNOWN)
    np.add.at(counts, block, strata)
    np.maximum.at(parts, block, given)
    fractions = counts / np.maximum(counts.sum(axis=0), 1)
    held = (parts == np.arange(len(shares))[:, None]) @ fractions
    # The order is blurred, or else every repeat would deal a few large sites alike.
    order = np.argsort(-fractions.max(axis=1) * random.uniform(0.5, 1.5, len(names)))
    ties = 1e-12 * random.random((len(names), len(shares)))
    for each in order[parts[order] == UNKNOWN]:
        parts[each] = np.argmin((held + fractions[each] / 2) @ counts[each] / shares + ties[each])
        held[parts[each]] += fractions[each]
    return parts[block]
