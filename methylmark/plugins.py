"""Modules that load on demand: optional extras, and packages with one module per command, reader or step."""

import importlib
import pkgutil
from types import ModuleType

from methylmark.schema import InputError, find_name


def require(module: str, *, extra: str) -> ModuleType:
    """Import a module that an extra brings, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which comes with the '{extra}' extra. "
            f'In the methylmark source folder, run: pip install ".[{extra}]"'
        ) from error


def member_names(package: str) -> list[str]:
    """The public modules of a package, without importing them."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return sorted(module.name for module in found if not module.name.startswith("_"))


def load_member(package: str, name: str, *, what: str) -> ModuleType:
    """Import one module of a package. `name` may come from a file, so only listed members load."""
    return importlib.import_module(f"{package}.{find_name(name, member_names(package), what=what)}")
