"""Type variables with defaults, which Python 3.11 has only in `typing_extensions`.

Type checkers know that package by themselves, so it is never imported at run time.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["ANY_DEPS", "NO_OUTPUT", "Deps", "Output", "TypeForm"]

if TYPE_CHECKING:
    from typing_extensions import TypeForm, TypeVar

    Deps = TypeVar("Deps", default=Any)
    Output = TypeVar("Output", default=str)
else:
    from typing import TypeVar

    Deps = TypeVar("Deps")
    Output = TypeVar("Output")
    TypeForm = type

# The default of `output=`, which must make `Output` a `str`. pyright solves a type variable from a
# default's type. mypy does not, and refuses any default but `Any`.
MYPY = False
if MYPY or not TYPE_CHECKING:
    NO_OUTPUT: Any = None
else:
    NO_OUTPUT: type[str]
#: The default of `deps_type=`.
ANY_DEPS: Any = None
