from .extraction import extract as extract
from .scan import Fragments as Fragments
from .scan import Tally as Tally
from .scan import scan_file as scan_file
