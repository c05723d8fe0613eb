"""Extensions: modules with `async def install(session)`. Each built-in feature is one too."""

from treadle.coder.extensions.installing import Extension, install_extensions

__all__ = ["Extension", "install_extensions"]
