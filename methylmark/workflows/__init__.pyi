from .benchmarking.result import Benchmark as Benchmark
from .discovery_result import Discovery as Discovery
from .study import Study as Study
