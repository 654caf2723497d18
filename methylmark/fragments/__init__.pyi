from .copy_number import call_copy_number as call_copy_number
from .enrichment import enrich as enrich
from .extraction import extract as extract
from .extraction import family_values as family_values
from .scan import Fragments as Fragments
from .scan import Tally as Tally
from .scan import scan_file as scan_file
