from . import evaluate as evaluate
from . import io as io
from . import models as models
from . import panel as panel
from . import plot as plot
from . import preprocess as preprocess
from . import regions as regions
from . import schema as schema
from . import select as select
from . import simulate as simulate
from . import stats as stats
from .models.stepwise import StepwiseForest as StepwiseForest
from .panel.frozen import Panel as Panel
from .panel.loading import load_panel as load_panel
from .panel.site_lists import make_panel as make_panel
from .schema import InputError as InputError
from .workflows.demos import demo as demo
from .workflows.discovery import discover as discover
from .workflows.refitting import refit as refit
from .workflows.scoring import apply as apply

__version__: str
