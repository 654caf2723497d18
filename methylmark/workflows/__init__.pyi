from .discovery_result import Discovery as Discovery
from .study import Study as Study
