"""The colours. Text names a role, such as `muted`, and only this module knows how that looks."""

import os
from typing import Literal

from rich.theme import Theme

Background = Literal["dark", "light"]

#: On an unknown background (the terminal's own palette), a dark one and a light one.
_ROLES = {
    "accent": ("cyan", "color(80)", "color(30)"),
    "muted": ("dim", "color(246)", "color(242)"),
    "rule": ("dim", "color(240)", "color(249)"),
    "good": ("green", "color(114)", "color(28)"),
    "bad": ("red", "color(210)", "color(160)"),
    "warn": ("yellow", "color(221)", "color(130)"),
    "shell": ("magenta", "color(176)", "color(127)"),
    "code": ("cyan", "color(117)", "color(25)"),
    "code.keyword": ("magenta", "color(176)", "color(91)"),
    "code.string": ("green", "color(150)", "color(28)"),
    "code.number": ("cyan", "color(216)", "color(130)"),
    "said": ("bold", "on color(236)", "on color(254)"),
    "added": ("green", "on color(22)", "on color(194)"),
    "removed": ("red", "on color(52)", "on color(224)"),
}
#: The 256 colours have no tint soft enough to read highlighted code on.
_TINTS = {
    "dark": {"added": "on #1b3524", "removed": "on #442026"},
    "light": {"added": "on #dcf7e3", "removed": "on #ffe5e3"},
}


def colourless() -> bool:
    """Whether `NO_COLOR` is set."""
    return bool(os.environ.get("NO_COLOR"))


def chosen_background() -> Background | None:
    """What `TREADLE_THEME` says. It wins over the terminal's own answer."""
    names: dict[str, Background] = {"dark": "dark", "light": "light"}
    return names.get(os.environ.get("TREADLE_THEME", "").lower())


def hinted_background() -> Background | None:
    """What `COLORFGBG` says, where a terminal sets it."""
    index = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    return ("light" if index in ("7", "15") else "dark") if index.isdigit() else None


def theme_for(background: Background | None, colours: str | None) -> Theme:
    """`colours` is rich's name for what the terminal can show."""
    if colourless() or colours not in ("256", "truecolor"):
        background = None
    column = (None, "dark", "light").index(background)
    styles = {role: looks[column] for role, looks in _ROLES.items()}
    if background and colours == "truecolor":
        styles |= _TINTS[background]
    styles |= {
        "chosen": f"bold {styles['accent']}",
        "thought": f"italic {styles['muted']}",
        "finished": f"strike {styles['muted']}",
    }
    return Theme(styles, inherit=False)
