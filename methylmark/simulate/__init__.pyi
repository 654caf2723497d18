from .tissue import tissue_cohort as tissue_cohort
from .tissue import write_cohort as write_cohort
