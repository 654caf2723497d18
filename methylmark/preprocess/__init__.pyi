from .features import describe_features as describe_features
from .scales import model_values as model_values
