"""Rulings on the tools that take a path."""

import os
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.config.rules import Rule
from treadle.coder.permissions.ruling import Ruling, ask, by_rule, concerns, first, offerable
from treadle.coder.project import Workspace
from treadle.tools import ToolKind


class FileCall:
    """Restrictions see the path both as it is spelled and as it resolves; allowances, resolved."""

    def __init__(
        self, tool: str, kind: ToolKind, path: str, workspace: Workspace, access: Access
    ) -> None:
        self._access = access
        self._workspace = workspace
        self.real = workspace.resolve(path)
        self.name = workspace.show(self.real)
        spelled = Path(os.path.normpath(workspace.cwd / path))
        self._paths = {self.real} if path.startswith("~") else {self.real, spelled}
        self.rules = [r for r in access.rules if concerns(r, tool, kind) and self._meets(r)]

    def unreadable(self) -> Ruling | None:
        denials = (self._access.read_denial(path, self._workspace) for path in self._paths)
        if rule := first(self.rules, "deny") or next(filter(None, denials), None):
            return by_rule(rule, self.name)
        if not self._access.readable(self.real, self._workspace):
            return Ruling("deny", f"{self.name} may hold credentials, so no tool may touch it.")
        return None

    def unchangeable(self) -> Ruling | None:
        if any(self._access.protected(path, self._workspace) for path in self._paths):
            advice = "no tool may change it, in any mode. Ask the user to."
            return Ruling("deny", f"{self.name} is protected: {advice}")
        return self.unreadable()

    def out_of_bounds(self) -> Ruling | None:
        """The question for an edit outside the project and the places that the user has opened."""
        if self._access.may_change(self.real, self._workspace):
            return None
        if any(rule.effect == "allow" and rule.pattern for rule in self.rules):
            return None
        # A rule for the home directory, or for all projects, would be far wider than the question.
        folder = self.real.parent
        wide = any(place.is_relative_to(folder) for place in (Path.home(), self._workspace.root))
        literal = not set("*?{") & set(str(self.real))
        rule = f"edit({self.real if wide else folder / '**'})"
        reason = f"{self.name} is outside the project, {self._workspace.root}."
        question = ask(reason, offerable([rule], "edit") if literal else (), risk="high")
        return replace(question, routine=False, outside=True, for_session=True)

    def placed(self, ruling: Ruling) -> Ruling:
        return replace(ruling, outside=not self._inside)

    @property
    def _inside(self) -> bool:
        return self.real.is_relative_to(self._workspace.root)

    def _meets(self, rule: Rule) -> bool:
        paths = {self.real} if rule.effect == "allow" else self._paths
        return any(self._access.matches(rule, path, self._workspace) for path in paths)
