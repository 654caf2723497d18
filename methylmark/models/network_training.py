"""Training one network: class weights, AdamW and early stopping, on the CPU or a GPU."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from methylmark.io.vplots import VPlotStack
from methylmark.models.network_layers import Settings, build, freeze, functional, torch
from methylmark.panel.steps.network import Layer
from methylmark.schema import InputError

Inputs = np.ndarray | VPlotStack

_CACHED_VALUES = 1 << 26  # a set of up to 256 MB stays in memory; a larger one is read from disk batch by batch
_MIN_STEPS = 4  # in an epoch, or a small cohort would run out of patience before it had learnt anything
_SCORING_BATCH = 32


def choose_device(name: str = "auto") -> Any:
    """The named torch device or, for ``auto``, a GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError, ImportError) as error:
        raise InputError(f"The device {name!r} cannot be used. Give auto, cpu, or a GPU such as cuda:0.") from error


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Threads change the order of sums, and so the result. Folds run side by side instead."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def batches_of(X: Inputs) -> Iterator[np.ndarray]:
    """The samples' values, in pieces that fit in memory."""
    return X.batches() if isinstance(X, VPlotStack) else iter([X])


class Trainer:
    """Trains networks on one split. Columns outside `used` get no weight."""

    def __init__(
        self, X: Inputs, y: np.ndarray, train: np.ndarray, validation: np.ndarray, used: np.ndarray, device: Any
    ) -> None:
        self.X, self.train, self.validation, self.device = X, train, validation, device
        self.center = sum(part.sum(axis=0, dtype=float) for part in batches_of(X[train])) / len(train)
        variance = sum(((part - self.center) ** 2).sum(axis=0) for part in batches_of(X[train])) / len(train)
        # Pixels share one scale, which keeps the first layer a convolution.
        spread = np.sqrt(variance if variance.ndim == 1 else variance.mean(keepdims=True))
        self.factor = np.divide(used, spread, out=np.zeros(spread.shape), where=spread > 1e-9 * spread.max())
        self._cache = None
        if isinstance(X, np.ndarray) or math.prod(X.shape) <= _CACHED_VALUES:
            self._cache = self._inputs(np.arange(len(y)))
        self.y = torch.tensor(y, dtype=torch.int64, device=device)
        counts = np.bincount(y[train])
        self.class_weights = torch.tensor(counts.mean() / counts, dtype=torch.float32, device=device)

    def run(self, settings: Settings, *, seed: int, max_epochs: int, patience: int) -> tuple[float, list[Layer]]:
        """The lowest validation loss, and the network of that epoch."""
        n_classes, rng = len(self.class_weights), np.random.default_rng(seed)
        n_batches = min(max(math.ceil(len(self.train) / settings["batch_size"]), _MIN_STEPS), len(self.train) // 2)
        with one_thread(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model = build(self.X.shape[1:], 1 if n_classes == 2 else n_classes, settings).to(self.device)
            optimiser = torch.optim.AdamW(
                model.parameters(), lr=settings["learning_rate"], weight_decay=settings["weight_decay"], fused=True
            )
            best, best_epoch, state = math.inf, 0, copy.deepcopy(model.state_dict())
            for epoch in range(max_epochs):
                model.train()
                for rows in np.array_split(rng.permutation(self.train), n_batches):
                    optimiser.zero_grad()
                    self._loss(model(self._inputs(rows)), rows).backward()
                    optimiser.step()
                if (loss := self._validation_loss(model)) < best:
                    best, best_epoch = loss, epoch
                    state = {name: value.clone() for name, value in model.state_dict().items()}
                elif epoch - best_epoch >= patience:
                    break
            model.load_state_dict(state)
        return best, freeze(model, self.center, self.factor)

    def _inputs(self, rows: np.ndarray) -> Any:
        if self._cache is not None:
            return self._cache[torch.from_numpy(rows)]
        part = self.X[rows]
        if isinstance(part, VPlotStack):
            values = part.load()
            values -= self.center.astype(np.float32)
            values *= self.factor.astype(np.float32)
        else:
            values = ((part - self.center) * self.factor).astype(np.float32)
        return torch.from_numpy(values).to(self.device)

    def _loss(self, logits: Any, rows: np.ndarray) -> Any:
        if logits.shape[1] == 1:  # a softmax over (0, z) is the sigmoid of z
            logits = functional.pad(logits, (1, 0))
        return functional.cross_entropy(logits, self.y[torch.from_numpy(rows)], weight=self.class_weights)

    def _validation_loss(self, model: Any) -> float:
        model.eval()
        pieces = 1 if isinstance(self.X, np.ndarray) else math.ceil(len(self.validation) / _SCORING_BATCH)
        with torch.no_grad():
            logits = torch.cat([model(self._inputs(rows)) for rows in np.array_split(self.validation, pieces)])
            return float(self._loss(logits, self.validation))
