"""Compares a plan with its run folder."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cvrunner.config.config import Config
from cvrunner.core.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.core.progress import TaskState
from cvrunner.engine.resources.machines import Machines
from cvrunner.plan.plan import Plan, PlannedFit, PlannedFold
from cvrunner.runs.folder import RunFolder


class Backlog:
    """A backlog is the part of a plan that its run folder lacks. `fits` and `folds` are those still to do."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.plan, self.folder = plan, folder
        # These hold only the rows that each fit scores.
        self._logits = {key: found for key, fit in plan.fits.items() if (found := self._stored_logits(fit)) is not None}
        self.fit_keys: frozenset[str] = frozenset()
        self.redo(
            fit
            for fit in plan.fits.values()
            if fit.key not in self._logits or (fit.keep_weights and not folder.has_weights(fit.key))
        )

    def redo(self, fits: Iterable[PlannedFit]) -> None:
        """Adds these fits to those still to do, and with them their folds."""
        self.fit_keys |= {fit.key for fit in fits}
        self.fits = [fit for key, fit in self.plan.fits.items() if key in self.fit_keys]
        # Nothing shows whether the code of a user's rule has changed.
        has_users_rule = any(rule.traits.is_users for rule in self.plan.study.rules)
        self.folds = [fold for fold in self.plan.all_folds if has_users_rule or not self.is_stored(fold)]

    def states(self) -> dict[str, TaskState]:
        """Returns the state of every fit and fold of the plan, before any work."""
        states = {key: TaskState(fit.title, "fit", state="done") for key, fit in self.plan.fits.items()}
        states |= {fold.name: TaskState(fold.title, "fold", state="done") for fold in self.plan.all_folds}
        for name in (*self.fit_keys, *(fold.name for fold in self.folds)):
            states[name].state = "waiting"
        return states

    def winner_for(self, fit: PlannedFit) -> dict[str, float] | None:
        return self.folder.winner(fit.search) if fit.search else None

    def stored_facts(self, fit: PlannedFit) -> dict[str, Any] | None:
        """Returns the stored fit.json, or None unless that fit was trained with its search's stored winner."""
        facts = self.folder.fit_facts(fit.key)
        return facts if facts and facts.get("searched") == self.winner_for(fit) else None

    def add_logits(self, fit: PlannedFit, logits: np.ndarray) -> None:
        self._logits[fit.key] = logits[self.plan.rows(fit.scored)]

    def logits(self, key: str) -> np.ndarray:
        """Returns a fit's (rows, width) logits, which are NaN for the rows that it does not score."""
        logits = np.full((len(self.plan.images), self.plan.target.width), np.nan, np.float32)
        logits[self.plan.rows(self.plan.fits[key].scored)] = self._logits[key]
        return logits

    def logits_fingerprint(self, fold: PlannedFold) -> str:
        return fingerprint([bytes_fingerprint(self._logits[key].tobytes()) for key in sorted(fold.fit_keys)])

    def _stored_logits(self, fit: PlannedFit) -> np.ndarray | None:
        if not self.stored_facts(fit):
            return None
        hashes = self.plan.hashes(fit.arm).iloc[self.plan.rows(fit.scored)]
        return self.folder.logits(fit.key, hashes, self.plan.target)

    def is_stored(self, fold: PlannedFold) -> bool:
        """Returns whether the folder has the fold, as fitted on the logits that its fits now have."""
        facts = self.folder.fold_facts(fold.name)
        return bool(facts and not fold.fit_keys & self.fit_keys and facts["logits"] == self.logits_fingerprint(fold))


def plan_at_its_precision(
    plan_at: Callable[[str], Plan], config: Config, folder: RunFolder, machines: Machines
) -> Plan:
    """Returns the plan. Under `auto` a run keeps the precision that it began with, so other hardware carries it on."""
    if config.precision != "auto":
        return plan_at(config.precision)
    if previous := folder.record():
        plan = plan_at(previous.precision)
        if any(map(folder.has_started, [*plan.fits, *plan.searches])):
            return plan
    return plan_at(machines.hardware()["precision"])
