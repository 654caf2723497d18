from .forest import RandomForest as RandomForest
from .frozen import FrozenClassifier as FrozenClassifier
from .stepwise import StepwiseForest as StepwiseForest
