from .features import describe_features as describe_features
from .scales import model_values as model_values
from .scales import m_values as m_values
