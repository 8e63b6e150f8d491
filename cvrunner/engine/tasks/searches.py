"""One fold's search for one arm, as tasks.

A trial trains from rung to rung, a task each. ASHA hears of each rung's scores in the order of the trials, not of their
arrival, so its decisions follow from the stored scores alone: on any number of workers, and after any interruption.

Optuna proposes a batch of trials once all earlier trials have ended, and hears of those in their order too.

Ray Tune's own classes draw, propose and decide, in `cluster/ray_tune.py`.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import TaskState
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.models.fit import EpochEnd, FitResult, is_finished
from cvrunner.plan.arms import require_searcher
from cvrunner.plan.plan import PlannedFit

RungScore = dict[str, Any]  # epoch, nll, and whether the trial's training is `over`


class SearchTasks:
    def __init__(self, search: PlannedFit, launcher: FitLauncher) -> None:
        self._key, self._fit, self._launcher = search.key, search, launcher
        self._plan, self._folder, arm = launcher.backlog.plan, launcher.backlog.folder, search.arm
        assert arm.search
        require_searcher(arm.search)  # `export` takes its arms from a run, which may have been made elsewhere
        from cvrunner.cluster.ray_tune import Asha, sample_settings  # an inline study without a search imports no Ray

        self._space, self._rungs = arm.search.space, arm.search.rungs(arm.epochs)
        self._drawn = sample_settings(self._space, arm.search.trials, self._plan.config.seed)
        self._trials, self._batches = range(len(self._drawn)), arm.search.batches(len(self._drawn))
        self._asha = Asha(len(self._trials), arm.epochs, arm.search.grace_epochs, arm.search.reduction_factor)
        self._passed: list[list[bool]] = [[] for _ in self._rungs]  # ASHA's decisions so far, by rung and trial
        # The file lists each trial's scores, at the rungs that it has trained to, and then Optuna's proposals.
        # Those are kept because a retried trial or another version of Optuna would change them under their scores.
        stored = self._folder.scratch.search_scores(self._key) or [[] for _ in self._trials]
        self._scores: list[list[RungScore]] = stored[: len(self._trials)]
        self._proposed: list[dict[str, float]] = stored[len(self._trials) :]
        self._tasks: dict[tuple[int, int], Task] = {}

    def tasks(self, after: frozenset[str]) -> list[Task]:
        """Returns a task for each trial and rung, and a last one, named by the search's key, that stores the winner."""
        for batch in self._batches:
            before_batch = after.union(task.name for task in self._tasks.values())
            for rung, trial in product(range(len(self._rungs)), batch):
                earlier = (self._tasks[other, rung - 1].name for other in range(trial + 1)) if rung else before_batch
                self._tasks[trial, rung] = self._task(trial, rung, frozenset(earlier))
        rungs = list(self._tasks.values())
        status, ended = TaskState(self._fit.title, "search", 1), frozenset(task.name for task in rungs)
        return [*rungs, Task.on_driver(self._key, status, self._store_winner, ended)]

    def _task(self, trial: int, rung: int, after: frozenset[str]) -> Task:
        fit, start, epoch = self._fit, [0, *self._rungs][rung], self._rungs[rung]
        flops = self._plan.size_of(fit.arm)[1]
        title = f"{fit.title}, trial {trial} to epoch {epoch}" if epoch else f"{fit.title}, trial {trial}"
        return Task(
            f"{self._name(trial)}-{rung}",
            TaskState(title, "rung", 1 + (epoch - start) * 3 * self._plan.row_count(fit.train) * flops),
            self._launcher.request,
            lambda: self._launcher.work(fit, self._settings(trial), self._name(trial), epoch),
            partial(self._receive, trial, rung),
            after,
            needs_node=lambda: self._reaches(trial, rung) and self._score(trial, rung) is None,
            run_on_driver=partial(self._drop_checkpoint_if_stopped, trial, rung),
            pickle_by_value=fit.arm.learner.modules,
        )

    def _name(self, trial: int) -> str:
        return f"{self._key}-{trial}"

    def _settings(self, trial: int) -> dict[str, float]:
        """Returns a trial's settings. The trials of all batches before its own must have ended."""
        drawn = self._drawn[: len(self._batches[0])]
        for batch in self._batches:
            if len(drawn) + len(self._proposed) == batch.start <= trial:
                self._propose(batch)
        return [*drawn, *self._proposed][trial]

    def _propose(self, batch: range) -> None:
        from cvrunner.cluster.ray_tune import EndedTrial, propose_settings

        ended = [
            EndedTrial(self._settings(trial), self._losses(trial), self._state(trial) == "finished")
            for trial in range(batch.start)
        ]
        self._proposed += propose_settings(self._space, ended, len(batch), self._plan.config.seed, self._drawn)
        for trial in batch:
            self._folder.scratch.drop_checkpoint(self._name(trial))  # of a proposal that was lost
        self._save()

    def _receive(self, trial: int, rung: int, event: EpochEnd | FitResult, _: ExecutionInfo) -> None:
        if isinstance(event, EpochEnd):
            self._launcher.save_checkpoint(self._name(trial), event)
            return
        over = not event.history or is_finished(event.history, self._fit.arm.searched(self._settings(trial)).recipe)
        self._scores[trial][rung:] = [{"epoch": len(event.history), "nll": self._nll(event.logits), "over": over}]
        self._save()

    def _save(self) -> None:
        self._folder.scratch.save_search_scores(self._key, [*self._scores, *self._proposed])

    def _nll(self, logits: np.ndarray) -> float:
        """Returns the log loss of the uncalibrated mean probabilities of the patients who judge the trials."""
        plan, rows = self._plan, self._plan.labelled_rows(self._fit.arm, self._fit.scored).rows
        patients, patient = np.unique(plan.patient_index.patient[rows], return_inverse=True)
        index = PatientIndex(patient, np.zeros_like(patient), len(patients), 1)
        p = index.mean(plan.target.probabilities(logits[plan.input_rows[rows]].astype(np.float64)))
        return plan.target.search_loss(plan.units["label"].to_numpy()[patients], p)

    def _score(self, trial: int, rung: int) -> RungScore | None:
        """Returns a trial's score at a rung, if it has one. A trial that stopped early by itself keeps its last."""
        own = self._scores[trial]
        if rung < len(own):
            return own[rung]
        return own[-1] if own and own[-1]["over"] else None

    def _losses(self, trial: int) -> list[float]:
        """Returns a trial's loss at each rung that ASHA let it reach."""
        scores = (self._score(trial, rung) for rung in range(len(self._rungs)) if self._reaches(trial, rung))
        return [score["nll"] for score in scores if score]

    def _reaches(self, trial: int, rung: int) -> bool:
        """Returns whether a trial passed every rung before this one. ASHA first hears of the trials before it."""
        if not rung:
            return True
        passed = self._passed[rung - 1]
        for other in range(len(passed), trial + 1):
            score = self._score(other, rung - 1) if self._reaches(other, rung - 1) else None
            passed.append(score is not None and self._asha.report(other, self._rungs[rung - 1], score["nll"]))
        return passed[trial]

    def _error(self, trial: int) -> str:
        return "".join(self._tasks[trial, rung].status.error for rung in range(len(self._rungs)))

    def _state(self, trial: int) -> str:
        if self._error(trial):
            return "failed"
        return "finished" if self._reaches(trial, len(self._rungs) - 1) else "stopped"

    def _drop_checkpoint_if_stopped(self, trial: int, rung: int) -> None:
        if not self._reaches(trial, rung):
            self._folder.scratch.drop_checkpoint(self._name(trial))

    def _store_winner(self) -> None:
        trials: list[dict[str, Any]] = []
        for trial in self._trials:
            settings, state, error = self._settings(trial), self._state(trial), self._error(trial)
            rungs = {score["epoch"]: score["nll"] for score in self._scores[trial]}
            trials.append({"settings": settings, "state": state, "error": error, "rungs": list(rungs.items())})
            self._folder.scratch.drop_checkpoint(self._name(trial))
        done = [trial for trial, facts in enumerate(trials) if facts["state"] == "finished"]
        if not done:
            raise TaskError(f"No trial finished. The first to fail: {next(t['error'] for t in trials if t['error'])}")
        winner = min(done, key=lambda trial: self._scores[trial][-1]["nll"])
        for key, fit in self._plan.fits.items():
            if fit.search == self._key:
                self._folder.scratch.drop_checkpoint(key)  # of a winner that was lost
        self._folder.save_search(self._key, {"winner": winner, "trials": trials})
