from .elastic_net import elastic_net_path as elastic_net_path
from .fdr import benjamini_hochberg as benjamini_hochberg
from .logistic import fit_logistic as fit_logistic
from .moderated import ModeratedT as ModeratedT
from .moderated import moderated_t as moderated_t
from .scales import beta_to_m as beta_to_m
from .scales import m_to_beta as m_to_beta
from .tmm import tmm_factors as tmm_factors
