"""An editor that drives the real `treadle acp` through the SDK's own client."""

import contextlib
import os

import acp
from acp import schema

from tests.support.command import TREADLE


class Editor:
    def __init__(self):
        self.updates, self.asked, self.answers = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        assert tool_call.tool_call_id in [c.tool_call_id for c in self.of("tool_call")]
        self.asked.append(tool_call)
        answer = self.answers.pop(0)
        if answer == "cancel":
            await self.agent.cancel(session_id=session_id)
            outcome = schema.DeniedOutcome(outcome="cancelled")
        else:
            chosen = next((o.option_id for o in options if o.kind == answer), answer)
            outcome = schema.AllowedOutcome(option_id=chosen, outcome="selected")
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    def statuses(self):
        calls = [u for u in self.updates if getattr(u, "tool_call_id", None) and u.status]
        return list({each.tool_call_id: each.status for each in calls}.values())

    async def open(self, folder, **more):
        response = await self.agent.new_session(cwd=str(folder), **{"mcp_servers": []} | more)
        self.session_id = response.session_id
        return response

    async def say(self, text, *more):
        prompt = [schema.TextContentBlock(text=text), *more]
        return (await self.agent.prompt(session_id=self.session_id, prompt=prompt)).stop_reason


@contextlib.asynccontextmanager
async def connected(*flags):
    editor = Editor()
    spawning = acp.spawn_agent_process(
        editor,
        *(TREADLE, "acp", *flags),
        env=dict(os.environ),
        cwd=os.environ["HOME"],
        transport_kwargs={"stderr": None, "shutdown_timeout": 60},
    )
    async with spawning as (editor.agent, editor.process):
        capabilities = schema.ClientCapabilities.model_validate({"session": {"notices": {}}})
        await editor.agent.initialize(acp.PROTOCOL_VERSION, client_capabilities=capabilities)
        yield editor
    assert editor.process.returncode == 0
