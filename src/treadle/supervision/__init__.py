"""Child processes that cannot outlive Treadle, however it ends.

A supervisor is a small Python process between Treadle and a program. It adopts all that the program
starts, and ends it when Treadle's end of a pipe or socket closes. `process_tree` has the mechanism.
`server` applies it to MCP and language servers, and the sandbox's launcher to commands.
"""

import os
import sys

__all__ = ["helper_argv", "supervised_argv"]

_TREADLE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
#: `treadle` becomes an empty package, so that this one can be imported without the rest.
_BOOTSTRAP = """\
import sys
package = sys.modules["treadle"] = type(sys)("treadle")
package.__path__ = [sys.argv.pop(1)]
sys.path.append(sys.argv.pop(1))
__import__(sys.argv.pop(1), fromlist=["main"]).main()"""


def helper_argv(module: str, *arguments: str, folder: str = "") -> list[str]:
    """A command line that calls `main()` in `module`, in an isolated Python that starts quickly.

    The module may import the standard library, this package, and whatever is in `folder`.
    """
    options = ["-I", "-S", *(["-B"] if sys.dont_write_bytecode else [])]
    folder = folder or os.path.join(_TREADLE, "supervision")
    python = os.path.realpath(sys.executable)
    return [python, *options, "-c", _BOOTSTRAP, _TREADLE, folder, module, *arguments]


def supervised_argv(lifeline: int, argv: list[str]) -> list[str]:
    """A command line that runs `argv` until it exits, or the pipe `lifeline` is closed.

    Pass the pipe's reading end to the new process, and keep the other. The standard streams and
    the exit status are the program's own.
    """
    return helper_argv("treadle.supervision.server", str(lifeline), *argv)
