"""What Claude Code's settings say about how the agent writes: style, language and attribution."""

from treadle.coder.components import sources_of
from treadle.coder.frontmatter import DocumentError
from treadle.coder.markdown_files import markdown_files
from treadle.coder.session import CodingSession

#: Stand-ins for the styles that come with Claude Code.
_BUILT_IN = {
    "default": "",
    "explanatory": "As you work, explain your choices and the code's patterns in short asides.",
    "learning": (
        "The user wants to learn. Explain your choices, and leave small, instructive pieces of the "
        "code for them to write, each marked TODO(human)."
    ),
    "concise": "Give the result first, in as few words as will do, with no preamble or recap.",
    "proactive": "Act without asking about routine choices, and say which you made.",
}


def style_prompt(session: CodingSession, problems: list[str]) -> str:
    """The text for the main agent's prompt. A style that is missing is named in `problems`."""
    claude = session.settings.claude
    lines = [_output_style(session, problems)]
    if claude.language:
        lines.append(f"Always answer in {claude.language}. Leave code and identifiers as they are.")
    if claude.attribution.commit:
        lines.append(f"End each commit message with:\n{claude.attribution.commit}")
    if claude.attribution.pr:
        lines.append(f"End each pull request's description with:\n{claude.attribution.pr}")
    return "\n\n".join(filter(None, lines))


def _output_style(session: CodingSession, problems: list[str]) -> str:
    wanted = session.settings.claude.output_style.strip().lower()
    found = _BUILT_IN.get(wanted or "default")
    forced = None
    for source in sources_of("output-styles", session):
        if not (wanted or source.plugin):
            continue
        for stem, path in markdown_files(source.path, problems):
            try:
                document = source.read(path, session)
                if source.plugin and document.flag("force-for-plugin", False):
                    forced = forced or document.body
            except DocumentError as error:
                problems.append(f"Skipped {path}: {error}.")
                continue
            names = (stem, document.text("name") or stem)
            if any(wanted in (name.lower(), source.prefixed(name).lower()) for name in names):
                found = document.body
    if found is None:
        problems.append(f"There is no output style {session.settings.claude.output_style!r}.")
    return forced or found or ""
