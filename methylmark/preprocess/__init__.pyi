from .embedding import embed as embed
from .features import describe_features as describe_features
from .joining import join_modalities as join_modalities
from .joining import share_samples as share_samples
from .quantiles import quantile_normalize as quantile_normalize
from .scales import m_values as m_values
from .scales import model_values as model_values
