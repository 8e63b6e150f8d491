"""One fold's search for one arm, as tasks.

A trial trains from rung to rung, a task each. ASHA hears of each rung's scores in the order of the trials, not of their
arrival, so its decisions follow from the stored scores alone: on any number of workers, and after any interruption.

The sampler and ASHA (asynchronous successive halving) draw and decide as Ray Tune does, as the tests check.
They are written out because a search must also run where Ray is not installed.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cluster.node import ExecutionInfo
from cvrunner.cluster.tasks import Task
from cvrunner.core.errors import TaskError
from cvrunner.core.progress import TaskState
from cvrunner.engine.tasks.fits import FitLauncher
from cvrunner.models.fit import EpochEnd, FitResult, is_finished
from cvrunner.plan.plan import PlannedFit

DRAWS_PER_TRIAL = 50
RungScore = dict[str, Any]  # epoch, nll, and whether the trial's training is `over`


class SearchTasks:
    def __init__(self, search: PlannedFit, launcher: FitLauncher) -> None:
        self._key, self._fit, self._launcher = search.key, search, launcher
        self._plan, self._folder, arm = launcher.backlog.plan, launcher.backlog.folder, search.arm
        assert arm.search
        self._rungs, self._reduction_factor = arm.search.rungs(arm.epochs), arm.search.reduction_factor
        self._settings = sample_settings(arm.search.space, arm.search.trials, self._plan.config.seed)
        # For each trial, its score at each rung that it has trained to
        self._scores: list[list[RungScore]] = self._folder.scratch.search_scores(self._key) or [
            [] for _ in self._settings
        ]
        self._tasks: dict[tuple[int, int], Task] = {}

    def tasks(self, after: frozenset[str]) -> list[Task]:
        """Returns a task for each trial and rung, and a last one, named by the search's key, that stores the winner."""
        for rung in range(len(self._rungs)):
            for trial in range(len(self._settings)):
                earlier = frozenset(self._tasks[other, rung - 1].name for other in range(trial + 1)) if rung else after
                self._tasks[trial, rung] = self._task(trial, rung, earlier)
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
            partial(self._launcher.work, fit, self._settings[trial], self._name(trial), epoch),
            partial(self._receive, trial, rung),
            after,
            needs_node=lambda: trial in self._survivors(rung) and self._score(trial, rung) is None,
            run_on_driver=partial(self._drop_checkpoint_if_stopped, trial, rung),
            pickle_by_value=fit.arm.learner.modules,
        )

    def _name(self, trial: int) -> str:
        return f"{self._key}-{trial}"

    def _receive(self, trial: int, rung: int, event: EpochEnd | FitResult, _: ExecutionInfo) -> None:
        if isinstance(event, EpochEnd):
            self._launcher.save_checkpoint(self._name(trial), event)
            return
        over = not event.history or is_finished(event.history, self._fit.arm.searched(self._settings[trial]).recipe)
        self._scores[trial][rung:] = [{"epoch": len(event.history), "nll": self._nll(event.logits), "over": over}]
        self._folder.scratch.save_search_scores(self._key, self._scores)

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

    def _survivors(self, rung: int) -> list[int]:
        """Returns the trials that ASHA lets pass every rung before this one."""
        alive = list(range(len(self._settings)))
        for passed in range(rung):
            losses = {trial: score["nll"] for trial in alive if (score := self._score(trial, passed))}
            alive = promoted_trials(losses, self._reduction_factor)
        return alive

    def _drop_checkpoint_if_stopped(self, trial: int, rung: int) -> None:
        if trial not in self._survivors(rung):
            self._folder.scratch.drop_checkpoint(self._name(trial))

    def _store_winner(self) -> None:
        survivors, trials = self._survivors(len(self._rungs) - 1), []
        for trial, (settings, scores) in enumerate(zip(self._settings, self._scores, strict=True)):
            error = "".join(self._tasks[trial, rung].status.error for rung in range(len(self._rungs)))
            state = "failed" if error else "finished" if trial in survivors else "stopped"
            rungs = {score["epoch"]: score["nll"] for score in scores}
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


def sample_settings(space: Mapping[str, tuple[str, list[float]]], trials: int, seed: int) -> list[dict[str, float]]:
    """Draws `trials` different settings, or fewer if the choices give no more."""
    random = np.random.default_rng(seed)

    def draw(kind: str, values: list[float]) -> float:
        if kind == "choice":
            return float(random.choice(values))
        low, high = values
        return float(random.uniform(low, high) if kind == "uniform" else np.exp(random.uniform(*np.log([low, high]))))

    draws = (tuple(draw(*each) for each in space.values()) for _ in range(DRAWS_PER_TRIAL * trials))
    return [dict(zip(space, values, strict=True)) for values in list(dict.fromkeys(draws))[:trials]]


def promoted_trials(losses: Mapping[int, float], reduction_factor: int) -> list[int]:
    """Returns the trials that rank among the best 1 / `reduction_factor` of those before them at a rung."""
    merits = [-loss for loss in losses.values()]
    share = (1 - 1 / reduction_factor) * 100
    return [trial for n, trial in enumerate(losses) if not n or merits[n] >= np.percentile(merits[:n], share)]
