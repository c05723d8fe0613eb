"""Settings: their layers, and how far each is trusted."""

from treadle.coder.config.claude.layers import given_document
from treadle.coder.config.claude.schema import Overrides, Plugin
from treadle.coder.config.claude.settings import OWN_MODES
from treadle.coder.config.loading import load_settings
from treadle.coder.config.pins import still_trusted
from treadle.coder.config.proposals import TrustRequest
from treadle.coder.config.schema import Declared, Mode, Settings
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.config.saving import save_personal
    from treadle.coder.config.trusting import pending_trust, revoke_trust, trust
else:
    __getattr__ = lazy_exports(
        __name__,
        saving=["save_personal"],
        trusting=["pending_trust", "revoke_trust", "trust"],
    )

__all__ = [
    "OWN_MODES",
    "Declared",
    "Mode",
    "Overrides",
    "Plugin",
    "Settings",
    "TrustRequest",
    "given_document",
    "load_settings",
    "pending_trust",
    "revoke_trust",
    "save_personal",
    "still_trusted",
    "trust",
]
