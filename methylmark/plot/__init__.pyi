from .accuracy import auc_by_size as auc_by_size
from .accuracy import calibration as calibration
from .accuracy import precision_recall as precision_recall
from .accuracy import roc as roc
from .boxes import marker_boxes as marker_boxes
from .boxes import score_boxes as score_boxes
from .heatmap import clustered_heatmap as clustered_heatmap
from .region_profile import region_profile as region_profile
