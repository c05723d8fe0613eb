"""Child agents that work while their parent goes on."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.spawn.child import Child
    from treadle.spawn.spawner import Profile, Spawner
else:
    __getattr__ = lazy_exports(__name__, child=["Child"], spawner=["Profile", "Spawner"])

__all__ = ["Child", "Profile", "Spawner"]
