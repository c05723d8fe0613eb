"""Ready-made guardrails and gates. Each works alone, in a runner or through `guarded`."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.guardrails.edits import OverwriteWarning, ProtectTests, is_test_file
    from treadle.guardrails.fan_out import FanOut
    from treadle.guardrails.gates import EmptyReply, OpenTodos, WrittenCall
    from treadle.guardrails.repair import ArgumentRepair
    from treadle.guardrails.repetition import Repetition
    from treadle.guardrails.shell_policy import ShellPolicy
    from treadle.guardrails.skill_hint import SkillHint
    from treadle.guardrails.verifier import UncheckedWork, Verifier
else:
    __getattr__ = lazy_exports(
        __name__,
        edits=["OverwriteWarning", "ProtectTests", "is_test_file"],
        fan_out=["FanOut"],
        gates=["EmptyReply", "OpenTodos", "WrittenCall"],
        repair=["ArgumentRepair"],
        repetition=["Repetition"],
        shell_policy=["ShellPolicy"],
        skill_hint=["SkillHint"],
        verifier=["UncheckedWork", "Verifier"],
    )

__all__ = [
    "ArgumentRepair",
    "EmptyReply",
    "FanOut",
    "OpenTodos",
    "OverwriteWarning",
    "ProtectTests",
    "Repetition",
    "ShellPolicy",
    "SkillHint",
    "UncheckedWork",
    "Verifier",
    "WrittenCall",
    "is_test_file",
]
