"""The entry of the ``methylmark`` process."""

import atexit
import gc
import os

from methylmark.cli import main


def run() -> None:
    """Run a command. Searching the imported libraries for garbage would cost it up to a second, and free nothing."""
    gc.set_threshold(300_000, 20, 20)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # its idle threads would spin, on the cores that ours need
    main(prog_name="methylmark")


if __name__ == "__main__":
    run()
