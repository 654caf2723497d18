from .matrix import FeatureMatrix as FeatureMatrix
from .pruning import prune as prune
from .ranking import Ranking as Ranking
from .ranking import RankingRules as RankingRules
from .ranking import rank_features as rank_features
from .sizes import best_size as best_size
from .sizes import sweep as sweep
