"""The base of every classifier that can be frozen into a panel."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from methylmark.panel.steps import Step, score
from methylmark.schema import InputError


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """Two classes, and features that may be missing. As everywhere in scikit-learn, ``classes_[1]`` is the case."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def _training_data(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Check the input of ``fit`` and learn ``classes_``. Returns the values, and 1 for cases or 0 for controls."""
        X, y = validate_data(self, X, y, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(f"Only binary classification is supported, and y has {len(self.classes_)} class(es).")
        return X, codes

    def _new_data(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan")


class FrozenClassifier(BinaryClassifier):
    """A classifier whose ``fit`` sets ``steps_``, and which predicts through them exactly as a saved panel will."""

    steps_: list[Step]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each sample's probabilities of control and of case."""
        X = self._new_data(X)
        scores = score(self.steps_, X).reshape(len(X))
        return np.column_stack([1 - scores, scores])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. Workflows choose their own threshold, from out-of-fold scores."""
        is_case = self.predict_proba(X)[:, 1] > 0.5
        return self.classes_[is_case.astype(int)]
