"""Ray Tune's sampler, its ASHA scheduler and its Optuna searcher. They are called directly, which starts no Ray."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from cvrunner.cluster.ray_connection import NO_USAGE_STATS, patch_environment

# Ray reads the environment as it is imported, and this process may start a Ray later.
with patch_environment(NO_USAGE_STATS):
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler

Space = Mapping[str, tuple[str, list[float]]]  # each setting's distribution, and its bounds or choices
TrialSettings = dict[str, float]

DRAWS_PER_TRIAL = 50
PROPOSALS_PER_TRIAL = 10
NO_CONTROLLER: Any = None  # only a Tuner has one, and ASHA does not use it


@dataclass(frozen=True)
class EndedTrial:
    """A trial's settings, its loss at each rung that it reached, and whether it finished or was stopped or failed."""

    settings: TrialSettings
    losses: list[float]
    is_finished: bool


class Asha:
    """Asynchronous successive halving. Each decision depends on the losses that were reported before it."""

    def __init__(self, trials: int, epochs: int, grace_epochs: int, reduction_factor: int) -> None:
        # The scheduler reads nothing of a trial but its id.
        self._trials: list[Any] = [SimpleNamespace(trial_id=str(trial)) for trial in range(trials)]
        self._scheduler = ASHAScheduler(
            "epoch", "loss", "min", max(epochs, grace_epochs), grace_epochs, reduction_factor
        )
        callers = np.random.get_state()  # Tune draws each trial's bracket from the global generator, even if it has one
        for trial in self._trials:
            self._scheduler.on_trial_add(NO_CONTROLLER, trial)
        np.random.set_state(callers)

    def report(self, trial: int, epoch: int, loss: float) -> bool:
        """Records a trial's loss at a rung, and returns whether the trial goes on."""
        result = {"epoch": epoch, "loss": loss}
        return self._scheduler.on_trial_result(NO_CONTROLLER, self._trials[trial], result) == ASHAScheduler.CONTINUE


def sample_settings(space: Space, trials: int, seed: int) -> list[TrialSettings]:
    """Draws `trials` different settings, or fewer if the choices give no more."""
    random, domains = np.random.default_rng(seed), _domains(space).values()
    draws = (
        tuple(float(each.sample(random_state=random)) for each in domains) for _ in range(DRAWS_PER_TRIAL * trials)
    )
    return [dict(zip(space, values, strict=True)) for values in list(dict.fromkeys(draws))[:trials]]


def propose_settings(
    space: Space, ended: Sequence[EndedTrial], count: int, seed: int, spare: Sequence[TrialSettings]
) -> list[TrialSettings]:
    """Returns `count` untried settings from Optuna's TPE. They depend on nothing but the arguments.

    Among few choices TPE may keep proposing what was tried, and the first untried one of `spare` is then taken.
    """
    from optuna.samplers import TPESampler
    from ray.tune.search.optuna import OptunaSearch

    with _quiet_optuna():
        # The caller has run the random start-up trials. The constant liar keeps one batch's proposals apart.
        own_seed = int(np.random.SeedSequence([seed, len(ended)]).generate_state(1)[0])
        sampler = TPESampler(n_startup_trials=0, seed=own_seed, multivariate=True, constant_liar=True)
        searcher = OptunaSearch(OptunaSearch.convert_search_space(_domains(space)), "loss", "min", sampler=sampler)
        for trial in ended:
            # TPE ranks pruned trials after finished ones, by the rung that they reached and then by their loss there.
            # A trial that failed counts as pruned too, because TPE would ignore it, and try such settings again.
            loss: Any = trial.losses[-1] if trial.is_finished else None
            searcher.add_evaluated_point(
                trial.settings, loss, pruned=not trial.is_finished, intermediate_values=trial.losses
            )
        tried = [trial.settings for trial in ended]
        for _ in range(count):
            proposals = (searcher.suggest(f"{len(tried)}-{attempt}") for attempt in range(PROPOSALS_PER_TRIAL))
            untried = next(each for each in chain(proposals, spare) if each and each not in tried)
            tried.append({name: float(untried[name]) for name in space})
    return tried[len(ended) :]


def _domains(space: Space) -> dict[str, Any]:
    return {
        name: tune.choice(values) if kind == "choice" else getattr(tune, kind)(*values)
        for name, (kind, values) in space.items()
    }


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    import optuna

    callers = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(callers)
