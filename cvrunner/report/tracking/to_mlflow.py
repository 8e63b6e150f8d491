"""Sends to MLflow."""

import os
import time
from functools import cached_property
from typing import Any

from cvrunner.config.config import Config, shown_settings
from cvrunner.report.tracking.interface import METRICS, Points, Tracker
from cvrunner.runs.folder import RunFolder

EXPERIMENT = "cvrunner"
BATCH = 500
MAX_RUNS = 50_000
DATABASE = "mlflow.db"
PARENT = "mlflow.parentRunId"


class MLflow(Tracker):
    """Keeps one MLflow run for the study, with one inside it for each fit. A repeated command carries on in them."""

    name = "MLflow"

    def __init__(self, folder: RunFolder, config: Config, identity: str) -> None:
        self._folder, self._config, self._identity = folder, config, identity
        self._uri = config.mlflow_uri or f"sqlite:///{folder.store.lend(DATABASE)}"
        self._last_epoch: dict[str, int] = {}

    def send(self, title: str, points: Points) -> None:
        if self._study.info.status == "FINISHED":
            return
        from mlflow.entities import Metric

        if title not in self._runs:
            tags = {PARENT: self._runs[METRICS]}
            self._runs[title] = self._client.create_run(self._experiment, tags=tags, run_name=title).info.run_id
        last, now = self._last_epoch.get(title, -1), int(1000 * time.time())
        metrics = [Metric(name, value, now, epoch) for name, epoch, value in points if epoch > last]
        for start in range(0, len(metrics), BATCH):
            self._client.log_batch(self._runs[title], metrics[start : start + BATCH])
        self._last_epoch[title] = max([last, *(metric.step for metric in metrics)])

    def end(self, finished: bool) -> None:
        if "_runs" in vars(self):
            for run in reversed(self._runs.values()):
                self._client.set_terminated(run, "FINISHED" if finished else "KILLED")

    @cached_property
    def _client(self) -> Any:
        # Or MLflow reports its use to its makers.
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        from mlflow import MlflowClient

        return MlflowClient(self._uri)

    @cached_property
    def _experiment(self) -> str:
        if found := self._client.get_experiment_by_name(EXPERIMENT):
            return found.experiment_id
        artifacts = None if self._config.mlflow_uri else self._folder.store.path("mlflow").as_uri()
        return self._client.create_experiment(EXPERIMENT, artifacts)

    @cached_property
    def _study(self) -> Any:
        if found := self._client.search_runs([self._experiment], f"tags.identity = '{self._identity}'"):
            return max(found, key=lambda run: run.info.status == "FINISHED")
        run = self._client.create_run(
            self._experiment, tags={"identity": self._identity}, run_name=self._folder.path.name
        )
        from mlflow.entities import Param

        settings = shown_settings(self._config)
        self._client.log_batch(run.info.run_id, params=[Param(key, str(value)) for key, value in settings.items()])
        return run

    @cached_property
    def _runs(self) -> dict[str, str]:
        """This maps each run's title to its id, with the study's first."""
        runs = {METRICS: self._study.info.run_id}
        self._client.update_run(runs[METRICS], status="RUNNING")
        query = f"tags.`{PARENT}` = '{runs[METRICS]}'"
        for run in self._client.search_runs([self._experiment], query, max_results=MAX_RUNS):
            runs[run.info.run_name] = run.info.run_id
            self._last_epoch[run.info.run_name] = len(self._client.get_metric_history(run.info.run_id, "train_loss"))
        return runs
