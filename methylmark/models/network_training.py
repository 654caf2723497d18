"""Training one network: class weights, AdamW and early stopping, on the CPU or a GPU."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from methylmark.evaluate.splits import Split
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

    def __init__(self, X: Inputs, y: np.ndarray, split: Split, *, used: np.ndarray, pool: int, device: Any) -> None:
        self.X, (self.train, self.validation), self.device = X, split, device
        self.pool = pool if isinstance(X, VPlotStack) else 1
        self._values: np.ndarray | None = None
        if isinstance(X, np.ndarray) or math.prod(X.shape) <= _CACHED_VALUES * pool**2:
            self._values = self._read(np.arange(len(y)))
        pieces = self._pieces(self.train)
        self.center = np.divide(sum(self._read(rows).sum(axis=0, dtype=float) for rows in pieces), len(self.train))
        squares = sum(((self._read(rows) - self.center) ** 2).sum(axis=0) for rows in pieces)
        variance = np.divide(squares, len(self.train))
        # Pixels share one scale, which keeps the first layer a convolution.
        spread = np.sqrt(variance if variance.ndim == 1 else variance.mean(keepdims=True))
        self.factor = np.divide(used, spread, out=np.zeros(spread.shape), where=spread > 1e-9 * spread.max())
        self._cache = None
        if self._values is not None:
            self._cache, self._values = self._inputs(np.arange(len(y))), None
        self.y = torch.tensor(y, dtype=torch.int64, device=device)
        counts = np.bincount(y[self.train])
        self.class_weights = torch.tensor(counts.mean() / counts, dtype=torch.float32, device=device)

    def run(self, settings: Settings, *, seed: int, max_epochs: int, patience: int) -> tuple[float, list[Layer]]:
        """The lowest validation loss, and the network of that epoch."""
        n_classes, rng = len(self.class_weights), np.random.default_rng(seed)
        n_batches = min(max(math.ceil(len(self.train) / settings["batch_size"]), _MIN_STEPS), len(self.train) // 2)
        with one_thread(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model = build(self.center.shape, 1 if n_classes == 2 else n_classes, settings, self.pool).to(self.device)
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
        return best, freeze(model, self.center, self.factor, self.pool)

    def _inputs(self, rows: np.ndarray) -> Any:
        if self._cache is not None:
            return self._cache[torch.from_numpy(rows)]
        values = self._read(rows)
        values -= self.center.astype(values.dtype)
        values *= self.factor.astype(values.dtype)
        return torch.from_numpy(values.astype(np.float32, copy=False)).to(self.device)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        """A copy of some samples' values, with images pooled."""
        if self._values is not None:
            return self._values[rows]
        part = self.X[rows]
        if isinstance(part, np.ndarray):
            return part
        return np.concatenate([functional.avg_pool2d(torch.from_numpy(x), self.pool).numpy() for x in part.batches()])

    def _pieces(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, 1 if isinstance(self.X, np.ndarray) else math.ceil(len(rows) / _SCORING_BATCH))

    def _loss(self, logits: Any, rows: np.ndarray) -> Any:
        if logits.shape[1] == 1:  # a softmax over (0, z) is the sigmoid of z
            logits = functional.pad(logits, (1, 0))
        return functional.cross_entropy(logits, self.y[torch.from_numpy(rows)], weight=self.class_weights)

    def _validation_loss(self, model: Any) -> float:
        model.eval()
        with torch.no_grad():
            logits = torch.cat([model(self._inputs(rows)) for rows in self._pieces(self.validation)])
            return float(self._loss(logits, self.validation))
