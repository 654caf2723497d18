from .frozen import Panel as Panel
from .loading import load_panel as load_panel
from .parts import Marker as Marker
from .parts import Region as Region
from .parts import Scorer as Scorer
from .site_lists import make_panel as make_panel
from .steps import Step as Step
