from .accuracy import auc_by_size as auc_by_size
from .accuracy import roc as roc
from .region_profile import region_profile as region_profile
