"""A result that writes itself into a folder, as a summary, tables, a report and its figures."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import pandas as pd

from methylmark.io.atomic import PathLike, atomic_folder, write_json, write_text
from methylmark.io.tables import write_table
from methylmark.report.page import Report


class Result(ABC):
    """The base of every workflow's result."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """What ``summary.json`` holds."""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables to write, by file name."""

    @abstractmethod
    def report(self) -> Report:
        """The whole report."""

    def save(self, folder: PathLike) -> None:
        """Write the result into a folder. An earlier result there stays whole until every new file is ready."""
        with atomic_folder(folder) as scratch:
            self.write_files(scratch)

    def write_files(self, folder: Path) -> None:
        """Write each of the result's files."""
        write_json(self.summary(), folder / "summary.json")
        for name, table in self.tables().items():
            write_table(table, folder / name, header=not name.endswith(".bed"))
        report = self.report()
        report.save(folder / "report.html")
        for name, svg in report.figure_files().items():
            write_text(svg, folder / "figures" / name)
