"""Detection p-values, which stay with array data so that failed measurements never reach a model."""

import numpy as np
from anndata import AnnData

DETECTION = "detection_p"  # a layer
MAX_DETECTION_P = "max_detection_p"  # in ``uns``
DEFAULT_MAX_P = 0.01
MAX_UNDETECTED = 0.1  # an array with a larger share has failed


def detected(data: AnnData, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Which values stand out from the background. Those without a p-value do."""
    return ~(np.asarray(data.layers[DETECTION])[:, columns] > data.uns.get(MAX_DETECTION_P, DEFAULT_MAX_P))


def background_p_values(
    total: np.ndarray, colours: tuple[np.ndarray, np.ndarray], noise: list[np.ndarray]
) -> np.ndarray:
    """minfi's test of each probe's summed signal, against normal noise in the `colours` of its two readings."""
    from scipy.special import ndtr

    centres = np.array([np.median(values) for values in noise])
    spreads = np.array(
        [1.4826 * np.median(np.abs(values - centre)) for values, centre in zip(noise, centres, strict=True)]
    )
    return ndtr((centres[colours[0]] + centres[colours[1]] - total) / (spreads[colours[0]] + spreads[colours[1]]))
