"""Sends a finished run's training curves and metrics to TensorBoard and MLflow."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from cvrunner.core.errors import InputError, RunError
from cvrunner.plan.config import Config, shown_settings
from cvrunner.runs.folder import RunFolder

EXPERIMENT = "cvrunner"
MLFLOW_BATCH = 500
DATABASE = "mlflow.db"

Points = list[tuple[str, int, float]]  # name, epoch, value


def require_trackers(config: Config) -> None:
    for name in config.track:
        if not find_spec(name):
            raise InputError(f"Tracking needs {name}. Install cvrunner with its [{name}] extra.")


def tracked_names(config: Config) -> list[str]:
    """The files that tracking writes under a name that is known beforehand."""
    return [DATABASE] if "mlflow" in config.track and not config.mlflow_uri else []


def track(config: Config, titles: Mapping[str, str], folder: RunFolder, identity: str) -> None:
    """`titles` has each fit's, by its key."""
    if not config.track:
        return
    series = dict(_series(titles, folder))
    if "tensorboard" in config.track:
        _to_tensorboard(series, folder)
    if "mlflow" in config.track:
        try:
            _to_mlflow(series, config, folder, identity)
        except Exception as error:  # the client, its database and its HTTP library each have their own types
            raise RunError(f"The report is in {folder.report.path()}, but MLflow failed: {error}") from error


def _series(titles: Mapping[str, str], folder: RunFolder) -> Iterator[tuple[str, Points]]:
    """The final metrics, then each fit's curves. No patient's id is among them."""
    metrics = pd.read_parquet(folder.report.path("metrics.parquet")).dropna(subset="estimate")
    yield "metrics", [(f"{m.metric}/{_safe(m.backbone)}/{m.method}", 0, m.estimate) for m in metrics.itertuples()]
    for key, title in titles.items():
        if history := (folder.fit_facts(key) or {}).get("history"):
            points = [(name, epoch["epoch"], epoch[name]) for epoch in history for name in epoch if name != "epoch"]
            yield _safe(title), points


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)


def _to_tensorboard(series: dict[str, Points], folder: RunFolder) -> None:
    from torch.utils.tensorboard import SummaryWriter

    kept = folder.store / "tensorboard"
    kept.clear()
    for title, points in series.items():
        with TemporaryDirectory() as temporary:
            with SummaryWriter(temporary) as writer:
                for name, epoch, value in points:
                    writer.add_scalar(name, value, epoch)
            for events in Path(temporary).iterdir():
                kept.write(f"{title}/{events.name}", events.read_bytes())


def _to_mlflow(series: dict[str, Points], config: Config, folder: RunFolder, identity: str) -> None:
    # Or MLflow reports its use to its makers.
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client: Any = MlflowClient(config.mlflow_uri or f"sqlite:///{folder.store.lend(DATABASE)}")
    found = client.get_experiment_by_name(EXPERIMENT)
    artifacts = None if config.mlflow_uri else folder.store.path("mlflow").as_uri()
    experiment = found.experiment_id if found else client.create_experiment(EXPERIMENT, artifacts)
    if client.search_runs([experiment], f"tags.identity = '{identity}' and attributes.status = 'FINISHED'"):
        return
    parent = client.create_run(experiment, tags={"identity": identity}, run_name=folder.path.name).info.run_id
    settings = shown_settings(config)
    client.log_batch(parent, params=[Param(key, str(value)) for key, value in settings.items()])
    now = int(1000 * time.time())
    for title, points in series.items():
        run = parent
        if title != "metrics":
            run = client.create_run(experiment, tags={"mlflow.parentRunId": parent}, run_name=title).info.run_id
        metrics = [Metric(name, value, now, epoch) for name, epoch, value in points]
        for start in range(0, len(metrics), MLFLOW_BATCH):
            client.log_batch(run, metrics[start : start + MLFLOW_BATCH])
        if run != parent:
            client.set_terminated(run)
    client.set_terminated(parent)
