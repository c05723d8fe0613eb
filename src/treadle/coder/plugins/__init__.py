"""Installing plugins in Treadle's own data. Loading them is the work of `coder.config`."""

from treadle.coder.plugins.describe import describe_plugin, list_plugins
from treadle.coder.plugins.manager import PluginManager

__all__ = ["PluginManager", "describe_plugin", "list_plugins"]
