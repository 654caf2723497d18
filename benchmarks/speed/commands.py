"""The commands that have no peer and no other job here, on small simulated inputs, and the demos."""

import shlex

from benchmarks.faults import COMMANDS, words_of, write_inputs
from benchmarks.timing import Job, cli


def jobs(size, folder):
    if size == "large":
        return
    write_inputs(folder)
    yield Job("`sample-size`", {"CLI": cli(*shlex.split("sample-size --auc 0.9 --margin 0.1"))})
    for name, command in COMMANDS.items():
        if name.startswith(("demo", "fetch", "panel", "references")):
            yield Job(f"`{name.replace('-', ' ', 1)}`", {"CLI": cli(*words_of(command, folder, folder / name))})
