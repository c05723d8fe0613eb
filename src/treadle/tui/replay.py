"""The end of a resumed conversation, shown as it was when it happened."""

from treadle.coder import CodingSession
from treadle.llm import Text
from treadle.session.words import own_words
from treadle.tools import ToolOutcome
from treadle.tui import messages
from treadle.tui.calls import Call
from treadle.tui.display import Display
from treadle.tui.feed import Feed
from treadle.tui.reply import Reply

MAX_MESSAGES = 20


def replay(session: CodingSession, feed: Feed, display: Display) -> None:
    """Print the last messages and calls of the session."""
    history = session.conversation.messages
    shown = history[-MAX_MESSAGES:]
    if earlier := len(history) - len(shown):
        feed.notify(f"{earlier:,} earlier messages are not shown. /export writes them all.")
    elif any(isinstance(b, Text) and b.source == "summary" for m in shown for b in m.blocks):
        feed.notify("The start of this conversation was compacted. /export writes it all.")
    results = {result.id: result for message in shown for result in message.results}
    for message in shown:
        if words := own_words(message):
            display.print(messages.said(words, display.width))
        elif message.role == "assistant":
            Reply(display).end(message.text)
        for use in message.calls:
            result = results.get(use.id)
            output, failed = (result.output, result.is_error) if result else ("No result.", True)
            view = session.parts.view_call(use.name, use.input)
            if view.kind != "think":
                outcome: ToolOutcome = "failed" if failed else "ok"
                feed.calls.append(Call(view, use.input, None, output, outcome, seconds=0))
                feed.show_call(feed.calls[-1])
