from .clinic import clinic as clinic
from .expression import expression_cohort as expression_cohort
from .health_records import hospital as hospital
from .plasma import plasma_cohort as plasma_cohort
from .tissue import tissue_cohort as tissue_cohort
from .tissue import write_cohort as write_cohort
from .wgs import toy_genome as toy_genome
from .wgs_cohort import wgs_patients as wgs_patients
