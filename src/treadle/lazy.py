"""Exports that load on first use, so that importing a package costs only what is used of it."""

import sys

# This loads before the command line can take a project's PYTHONPATH off the search path, so it
# imports nothing that a project's file could stand in for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

__all__ = ["lazy_exports"]


def lazy_exports(package: str, /, **modules: list[str]) -> "Callable[[str], object]":
    """A module `__getattr__` for `package`. Each keyword is a submodule, with its names."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> object:
        import importlib

        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find
