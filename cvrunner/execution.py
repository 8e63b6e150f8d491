"""Turns what is left of a plan into tasks, and stores what they send back."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cvrunner import work
from cvrunner.aggregation.evidence import Bags
from cvrunner.aggregation.fold import Fold
from cvrunner.aggregation.tables import FoldResult
from cvrunner.cluster.tasks import Request, Task, Work
from cvrunner.cohort.table import naturally_sorted
from cvrunner.config import Config
from cvrunner.disk import Reserve, is_full, reserve_bytes
from cvrunner.embeddings import Embeddings
from cvrunner.fingerprint import bytes_fingerprint, fingerprint
from cvrunner.inputs import Pixels, weights_file
from cvrunner.plan import Plan, PlannedFit, PlannedFold, recipe_of
from cvrunner.progress import Progress, TaskProgress
from cvrunner.run_folder import RunFolder
from cvrunner.training.finetune import FineTuning
from cvrunner.training.recipe import EpochEnd, FitResult

# Nominal costs, for the order of tasks and the time left.
PROBE_COST, FOLD_COST = 1e10, 6e10


class Execution:
    def __init__(self, plan: Plan, folder: RunFolder, progress: Progress) -> None:
        self.plan, self.folder, self.progress = plan, folder, progress
        self._hashes = plan.images["pixel_hash"]
        # Of each fit's scored images alone.
        self._logits = {key: found for key, fit in plan.fits.items() if (found := self._stored_logits(fit)) is not None}
        self.fits = [
            fit
            for fit in plan.fits.values()
            if fit.key not in self._logits or (fit.keep_weights and not folder.has_weights(fit.key))
        ]
        self.folds = [fold for fold in plan.folds if not self._is_finished(fold)]
        for fit in plan.fits.values():
            progress.tasks[fit.key] = TaskProgress(fit.title, "fit", state="done")
        for fold in plan.folds:
            progress.tasks[fold.name] = TaskProgress(_title(fold), "fold", state="done")
        for name in (*(fit.key for fit in self.fits), *(fold.name for fold in self.folds)):
            progress.tasks[name].state = "waiting"

    def _searched(self, fit: PlannedFit) -> dict[str, float] | None:
        return self.folder.winner(fit.search) if fit.search else None

    def _stored_facts(self, fit: PlannedFit) -> dict[str, Any] | None:
        """None unless the stored fit was trained with its search's stored winner."""
        facts = self.folder.fit_facts(fit.key)
        return facts if facts and facts.get("searched") == self._searched(fit) else None

    def _stored_logits(self, fit: PlannedFit) -> np.ndarray | None:
        if not self._stored_facts(fit):
            return None
        return self.folder.logits(fit.key, self._hashes.iloc[self.plan.rows(fit.scored)])

    def _is_finished(self, fold: PlannedFold) -> bool:
        facts = self.folder.fold_facts(fold.name)
        redone = _keys(fold) & {fit.key for fit in self.fits}
        return bool(facts and not redone and facts["logits"] == self._logits_fingerprint(fold))

    def _logits_fingerprint(self, fold: PlannedFold) -> str:
        return fingerprint([bytes_fingerprint(self._logits[key].tobytes()) for key in sorted(_keys(fold))])

    def tasks(self, pixels: Pixels, request: Request, compiled: set[str]) -> list[Task]:
        """`compiled` names the backbones to compile."""
        self._images, self._compiled = (pixels.store, pixels.index), compiled
        self._embeddings = Embeddings(self.plan, self._images, self.folder)
        self._reserve = Reserve(self.folder, reserve_bytes(self.plan))
        frozen, tasks = self.plan.config.frozen, []
        self._request = Request() if frozen else request
        for name in dict.fromkeys(fit.backbone for fit in self.fits):
            fits = [fit for fit in self.fits if fit.backbone == name]
            embeddings = self._embeddings.tasks(name, request) if frozen else []
            after = frozenset(task.name for task in embeddings)
            searches = [key for key in dict.fromkeys(fit.search for fit in fits) if key and not self.folder.search(key)]
            tasks += embeddings + [task for key in searches for task in self._search(key, after)]
            tasks += [self._fit(fit, after.union(key for key in searches if key == fit.search)) for fit in fits]
        return tasks + [self._aggregation(fold) for fold in self.folds]

    def _search(self, key: str, after: frozenset[str]) -> list[Task]:
        from cvrunner.search import Searching  # imports Ray, which is connected by now

        searching = Searching(self.plan.searches[key], self.plan, self.folder)
        return searching.tasks(self._request, self._attempt, self._save_checkpoint, after)

    def _attempt(self, fit: PlannedFit, config: Config, checkpoint: str, pause: int = 0) -> Work:
        """The work of a fit or a trial, from its newest checkpoint."""
        plan, backbone, train = self.plan, self.plan.backbones[fit.backbone], self.plan.examples(fit.train)
        if config.frozen:
            return partial(work.probe, self._embeddings.features(fit.backbone), train, config.probe_c)
        stop = plan.examples(fit.stop) if fit.stop.any() else None
        tuning = FineTuning(
            *(backbone, recipe_of(config), plan.precision, int(fit.key[:8], 16), train, stop, fit.keep_weights),
            scored=plan.rows(fit.scored),
            compile=fit.backbone in self._compiled,
            images_on_gpu=config.images_on_gpu and bool(self._request.gpus),
        )
        if (facts := self._stored_facts(fit)) and self.folder.has_weights(fit.key):
            earlier = FitResult(np.empty(0), self.folder.weights(fit.key), facts.pop("history"), facts)
            return partial(work.repredict, tuning, self._images, earlier)
        weights = weights_file(backbone, self.folder)
        return partial(work.train, tuning, self._images, weights, self.folder.checkpoint(checkpoint), pause)

    def _fit(self, fit: PlannedFit, after: frozenset[str]) -> Task:
        plan, state = self.plan, TaskProgress(fit.title, "fit", PROBE_COST)
        if not plan.config.frozen:
            state.epochs, passes = plan.config.epochs, 3 * plan.image_count(fit.train) + plan.image_count(fit.stop)
            state.cost = (state.epochs * passes + plan.image_count(fit.scored)) * plan.backbones[fit.backbone].flops

        def attempt() -> Work:
            return self._attempt(fit, plan.config.model_copy(update=self._searched(fit)), fit.key)

        def receive(event: EpochEnd | FitResult, place: dict[str, Any]) -> None:
            if isinstance(event, FitResult):
                self._logits[fit.key] = event.logits[plan.rows(fit.scored)]
                facts = {"backbone": fit.backbone, "searched": self._searched(fit), **place, **event.facts}
                self._reserve.save(partial(self.folder.save_fit, fit.key, replace(event, facts=facts), self._hashes))
                return
            state.epoch = event.epoch
            self.progress.changed(state)
            if event.checkpoint:
                self._save_checkpoint(fit.key, event.checkpoint)

        return Task(fit.key, state, self._request, attempt, receive, after)

    def _save_checkpoint(self, name: str, checkpoint: bytes) -> None:
        try:
            self.folder.save_checkpoint(name, checkpoint)
        except OSError as error:
            if not is_full(error):
                raise
            self.progress.say("The disk is full: training goes on without this checkpoint.")

    @cached_property
    def _bags(self) -> Bags:
        names = pd.Index(naturally_sorted(self.plan.images["magnification"]))
        magnification = names.get_indexer(self.plan.images["magnification"])
        return Bags(self.plan.patient_of_image, magnification, len(self.plan.patients), len(names))

    def _by_image(self, key: str) -> np.ndarray:
        logits = np.full(len(self._hashes), np.nan, np.float32)
        logits[self.plan.rows(self.plan.fits[key].scored)] = self._logits[key]
        return logits

    def _aggregation(self, fold: PlannedFold) -> Task:
        config, patients = self.plan.config, self.plan.patients

        def attempt() -> Work:
            logits = [{name: self._by_image(key) for name, key in member.items()} for member in fold.fits]
            seed = int(np.random.SeedSequence([config.seed, fold.repeat, fold.fold]).generate_state(1)[0])
            cohort = self._bags, patients["label"].to_numpy(), pd.factorize(patients["group"])[0]
            select = config.select == "validation"
            return partial(work.aggregate, Fold(*cohort, fold.roles, logits, config.methods, select, seed))

        def receive(result: FoldResult, _: dict[str, Any]) -> None:
            save = partial(self.folder.save_fold, fold.name, result, patients, self._logits_fingerprint(fold))
            self._reserve.save(save)

        progress = TaskProgress(_title(fold), "fold", FOLD_COST)
        return Task(fold.name, progress, Request(), attempt, receive, _keys(fold))


def _keys(fold: PlannedFold) -> frozenset[str]:
    return frozenset(key for member in fold.fits for key in member.values())


def _title(fold: PlannedFold) -> str:
    return f"aggregators of repeat {fold.repeat} fold {fold.fold}"
