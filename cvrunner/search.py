"""One fold's search for one backbone, as tasks.

A trial trains from rung to rung, a task each. ASHA hears of each rung's scores in the order of the trials, not of their
arrival, so its decisions follow from the stored scores alone: on any number of workers, and after any interruption.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from cvrunner.cluster.tasks import Request, Task, Work
from cvrunner.cluster.tune import Halving, sample
from cvrunner.config import Config
from cvrunner.evaluation.predictions import per_patient
from cvrunner.plan import Plan, PlannedFit, PlannedSearch, recipe_of
from cvrunner.progress import TaskProgress
from cvrunner.run_folder import RunFolder
from cvrunner.training.finetune import finished
from cvrunner.training.recipe import EpochEnd, FitError, FitResult

# The work of a fit under these settings: with its checkpoint under this name, and until this epoch
Attempt = Callable[[PlannedFit, Config, str, int], Work]


class Searching:
    def __init__(self, search: PlannedSearch, plan: Plan, folder: RunFolder) -> None:
        assert plan.config.search
        self._search, self._plan, self._folder, self._block = search, plan, folder, plan.config.search
        self._rungs = plan.config.rungs
        self._settings = sample(self._block.space, self._block.trials, plan.config.seed)
        # For each trial, its result at each rung so far: epoch, nll, and whether its training is over
        stored = folder.search_scores(search.key)
        self._scores: list[list[dict[str, Any]]] = stored or [[] for _ in self._settings]
        self._tasks: dict[tuple[int, int], Task] = {}

    def tasks(
        self, request: Request, attempt: Attempt, checkpoint: Callable[[str, bytes], None], after: frozenset[str]
    ) -> list[Task]:
        """The last is named by the search's key, and stores the winner."""
        fit = self._search.trial
        flops = self._plan.backbones[fit.backbone].flops * (not self._plan.config.frozen)
        for rung, (start, epoch) in enumerate(zip([0, *self._rungs], self._rungs, strict=False)):
            cost = 1 + (epoch - start) * 3 * self._plan.image_count(fit.train) * flops
            for trial in range(len(self._settings)):
                title = f"{fit.title}, trial {trial}" + f" to epoch {epoch}" * bool(flops)
                earlier = frozenset(self._tasks[other, rung - 1].name for other in range(trial + 1)) if rung else after
                self._tasks[trial, rung] = Task(
                    f"{self._name(trial)}-{rung}",
                    TaskProgress(title, "rung", cost),
                    request,
                    partial(attempt, fit, self._config(trial), self._name(trial), epoch),
                    partial(self._receive, trial, rung, checkpoint),
                    earlier,
                    shortcut=partial(self._needs_no_training, trial, rung),
                )
        rungs = list(self._tasks.values())
        progress, ended = TaskProgress(fit.title, "search", 1), frozenset(task.name for task in rungs)
        return [*rungs, Task.on_driver(self._search.key, progress, self._store_winner, ended)]

    def _name(self, trial: int) -> str:
        return f"{self._search.key}-{trial}"

    def _config(self, trial: int) -> Config:
        return self._plan.config.model_copy(update=self._settings[trial])

    def _receive(
        self, trial: int, rung: int, checkpoint: Callable[[str, bytes], None], event: EpochEnd | FitResult, _: object
    ) -> None:
        if isinstance(event, EpochEnd):
            if event.checkpoint:
                checkpoint(self._name(trial), event.checkpoint)
            return
        rows = self._plan.examples(self._search.trial.scored).rows
        patients, patient = np.unique(self._plan.patient_of_image[rows], return_inverse=True)
        p = np.bincount(patient, expit(event.logits[rows].astype(np.float64))) / np.bincount(patient)
        nll = float(per_patient("nll", p, self._plan.patients["label"].to_numpy()[patients]).mean())
        over = not event.history or finished(event.history, recipe_of(self._config(trial)))
        self._scores[trial][rung:] = [{"epoch": len(event.history), "nll": nll, "over": over}]
        self._folder.save_search_scores(self._search.key, self._scores)

    def _needs_no_training(self, trial: int, rung: int) -> bool:
        own = self._scores[trial]
        if rung and trial not in self._survivors(rung):
            self._folder.drop_checkpoint(self._name(trial))
            return True
        if len(own) == rung > 0 and own[-1]["over"]:
            own.append(own[-1])  # it stopped early by itself, and keeps its score
        return len(own) > rung

    def _survivors(self, rung: int) -> list[int]:
        """The trials that ASHA lets pass every rung before this one."""
        alive = list(range(len(self._settings)))
        if rung:
            halving = Halving(self._rungs[-1], self._block.grace_epochs, self._block.reduction_factor)
            for passed, epoch in enumerate(self._rungs[:rung]):
                scored = [trial for trial in alive if len(self._scores[trial]) > passed]
                alive = [
                    trial for trial in scored if halving.continues(trial, epoch, self._scores[trial][passed]["nll"])
                ]
        return alive

    def _store_winner(self) -> None:
        last, trials = len(self._rungs) - 1, []
        survivors = self._survivors(last)
        for trial, (settings, scores) in enumerate(zip(self._settings, self._scores, strict=True)):
            error = "".join(self._tasks[trial, rung].progress.error for rung in range(last + 1))
            state = "failed" if error else "finished" if trial in survivors else "stopped"
            rungs = {score["epoch"]: score["nll"] for score in scores}
            trials.append({"settings": settings, "state": state, "error": error, "rungs": list(rungs.items())})
            self._folder.drop_checkpoint(self._name(trial))
        done = [trial for trial, facts in enumerate(trials) if facts["state"] == "finished"]
        if not done:
            raise FitError(f"No trial finished. The first to fail: {next(t['error'] for t in trials if t['error'])}")
        winner = min(done, key=lambda trial: self._scores[trial][last]["nll"])
        for key, fit in self._plan.fits.items():
            if fit.search == self._search.key:
                self._folder.drop_checkpoint(key)  # of a winner that was lost
        self._folder.save_search(self._search.key, {"winner": winner, "trials": trials})
