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
    from treadle.coder.config.document import Document, nearest
    from treadle.coder.config.layer import present
    from treadle.coder.config.rules import Rule, flag_rules, parse_rule
    from treadle.coder.config.saving import save_personal
    from treadle.coder.config.trusting import pending_trust, revoke_trust, trust, trust_request
else:
    __getattr__ = lazy_exports(
        __name__,
        document=["Document", "nearest"],
        layer=["present"],
        rules=["Rule", "flag_rules", "parse_rule"],
        saving=["save_personal"],
        trusting=["pending_trust", "revoke_trust", "trust", "trust_request"],
    )

__all__ = [
    "OWN_MODES",
    "Declared",
    "Document",
    "Mode",
    "Overrides",
    "Plugin",
    "Rule",
    "Settings",
    "TrustRequest",
    "flag_rules",
    "given_document",
    "load_settings",
    "nearest",
    "parse_rule",
    "pending_trust",
    "present",
    "revoke_trust",
    "save_personal",
    "still_trusted",
    "trust",
    "trust_request",
]
