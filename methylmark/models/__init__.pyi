from .elastic_net import ElasticNet as ElasticNet
from .forest import RandomForest as RandomForest
from .frozen import FrozenClassifier as FrozenClassifier
from .network import Network as Network
from .stable_markers import StableMarkers as StableMarkers
from .stepwise import StepwiseForest as StepwiseForest
