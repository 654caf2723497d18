"""Timing a command in a process of its own, with GNU time."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

Command = list[str]

_MARK = "timed:"
# A worker process's time counts only once it has ended.
_PYTHON = """import multiprocessing as _mp, os as _os, time as _time
{setup}
_cpu = lambda: _time.process_time() + sum(_os.times()[2:4])
_wall, _start = _time.perf_counter(), _cpu()
{code}
_wall = _time.perf_counter() - _wall
if _mp.active_children():
    from joblib.externals.loky import get_reusable_executor as _pool
    _pool(reuse=True).shutdown()
print("\\n{mark}", _wall, _cpu() - _start)
"""


@dataclass(frozen=True)
class Job:
    """One piece of work: our ways to do it ("Python", "CLI"), and the peers' ways, by name."""

    name: str
    ours: dict[str, Command]
    peers: dict[str, Command] = field(default_factory=dict)


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def cli(*arguments: object) -> Command:
    """A methylmark command, timed from its start to its exit."""
    return [sys.executable, "-m", "methylmark", *map(str, arguments)]


def shell(line: str) -> Command:
    """A shell line, timed from its start to its exit."""
    return ["bash", "-o", "pipefail", "-c", line]


def python(code: str, *, setup: str = "import methylmark as mm", interpreter: str = sys.executable) -> Command:
    """Python code, timed without its `setup`. Peak memory is that of the whole process."""
    return [interpreter, "-c", _PYTHON.format(setup=setup, code=code, mark=_MARK)]


def rscript(code: str, *, setup: str = "") -> Command:
    """R code, timed without its `setup`."""
    report = f"cat('\\n{_MARK}', .spent[3], sum(.spent[-3]), '\\n')"
    script = "\n".join([setup, ".start <- proc.time()", code, ".spent <- proc.time() - .start", report])
    return ["bash", "-c", 'Rscript - <<<"$0"', script]


def measure(command: Command, folder: Path) -> Cost:
    """Run a command once in `folder`."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", usage.name, *command]
        done = subprocess.run(timed, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
        wall, user, system, kilobytes = map(float, usage.read().split())
    cpu = user + system
    if _MARK in done.stdout:
        wall, cpu = map(float, done.stdout.rpartition(_MARK)[2].split()[:2])
    return Cost(wall, cpu, kilobytes / 1024)
