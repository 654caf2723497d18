"""Bayesian search and restarts, which a killed run takes up where it stopped."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from methylmark.io.atomic import atomic_path
from methylmark.models.network_layers import Settings
from methylmark.models.network_training import Trainer
from methylmark.panel.steps import Step
from methylmark.panel.steps.network import network_step
from methylmark.panel.weights import encode_array
from methylmark.plugins import require


class Range(NamedTuple):
    first: float
    low: float
    high: float
    log: bool = False


# The first trial takes each list's first choice and each range's first value.
Space = dict[str, list[Any] | Range]
_TRAINING: Space = {"learning_rate": Range(3e-3, 3e-4, 1e-2, True), "weight_decay": Range(0.1, 1e-3, 1.0, True)}
DENSE: Space = _TRAINING | {
    "layers": [2, 1, 3],
    "units": [128, 32, 64, 256],
    "activation": ["elu", "relu"],
    "dropout": Range(0.3, 0.0, 0.6),
    "batch_size": [128, 64],
}
CONVOLUTIONAL: Space = _TRAINING | {
    "filters": [16, 8, 32],
    "patch": [25, 10, 5],
    "second_filters": [8, 4, 1],
    "kernel": [1, 3],
    "units": [32, 16, 64],
    "dropout": Range(0.2, 0.0, 0.5),
    "batch_size": [32],
}


class Run(msgspec.Struct):
    """One trained network: a trial of the search, or a restart."""

    settings: dict[str, Any]
    loss: float


class Search(msgspec.Struct):
    """The runs so far, and the network of the one with the lowest validation loss."""

    runs: list[Run] = []
    step: Step | None = None

    @property
    def best(self) -> Run:
        return min(self.runs, key=lambda run: run.loss)


def search(
    trainer: Trainer, space: Space, *, trials: int, restarts: int, seed: int, checkpoint: Path | None, **stopping: int
) -> Search:
    """Try `trials` settings, then train the best from new seeds until it has had `restarts` in all."""
    state = _resumed(checkpoint)
    while (number := len(state.runs)) < trials + restarts - 1:
        run_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        settings = _suggest(space, state.runs, trials, run_seed) if number < trials else state.best.settings
        loss, layers = trainer.run(settings, seed=run_seed, **stopping)
        state.runs.append(Run(settings, min(loss, 1e9)))  # a run that diverged; JSON has no infinity
        if state.best is state.runs[-1]:
            state.step = network_step(layers)
        if checkpoint is not None:
            with atomic_path(checkpoint) as scratch:
                scratch.write_bytes(msgspec.json.encode(state, enc_hook=encode_array))
    return state


def _resumed(checkpoint: Path | None) -> Search:
    if checkpoint is None or not checkpoint.is_file():
        return Search()
    try:
        return msgspec.json.decode(checkpoint.read_bytes(), type=Search)
    except msgspec.DecodeError:
        return Search()


def _suggest(space: Space, runs: list[Run], trials: int, seed: int) -> Settings:
    """The next settings depend only on the runs before, so a resumed search equals an unbroken one."""
    if not runs:
        return {name: choices[0] for name, choices in space.items()}
    optuna = require("optuna", extra="networks")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    kinds = optuna.distributions
    distributions = {
        name: kinds.FloatDistribution(*choices[1:3], log=choices.log)
        if isinstance(choices, Range)
        else kinds.CategoricalDistribution(choices)
        for name, choices in space.items()
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(trials // 2, 10)))
    study.add_trials(
        optuna.trial.create_trial(params=r.settings, distributions=distributions, value=r.loss) for r in runs
    )
    return dict(study.ask(distributions).params)
