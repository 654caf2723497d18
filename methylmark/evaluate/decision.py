"""Decision curves (Vickers and Elkin, 2006): what acting on a risk gains, at each risk that would justify acting."""

import numpy as np
import pandas as pd

EVERYONE = "act on everyone"


def decision_curve(y: np.ndarray, risks: dict[str, np.ndarray]) -> pd.DataFrame:
    """The net benefit per patient of each model, and of acting on everyone. Acting on nobody has 0."""
    thresholds, is_case = np.arange(1, 100) / 100, np.asarray(y) == 1

    def net_benefit(risk: np.ndarray) -> np.ndarray:
        found, alarms = (side.sum() - np.sort(risk[side]).searchsorted(thresholds) for side in (is_case, ~is_case))
        return (found - alarms * thresholds / (1 - thresholds)) / len(risk)

    curves = {name: net_benefit(np.asarray(risk)) for name, risk in (risks | {EVERYONE: np.ones(len(y))}).items()}
    return pd.DataFrame(curves, index=pd.Index(thresholds, name="threshold"))
