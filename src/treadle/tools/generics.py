"""Type variables with defaults, which Python 3.11 has only in `typing_extensions`.

Type checkers know that package by themselves, so it is never imported at run time.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["NO_OUTPUT", "Deps", "Output", "TypeForm"]

if TYPE_CHECKING:
    from typing_extensions import TypeForm, TypeVar

    Deps = TypeVar("Deps", default=Any)
    Output = TypeVar("Output", default=str)
else:
    from typing import TypeVar

    Deps = TypeVar("Deps")
    Output = TypeVar("Output")
    TypeForm = type

#: The default of `output=`. As `Any` it leaves `Output` unsolved, which makes that `str`.
NO_OUTPUT: Any = None
