import pytest

from treadle.coder.approvals import approvals_of
from treadle.coder.assembly import open_session
from treadle.coder.files import Files
from treadle.coder.options import Options
from treadle.coder.project import Project
from treadle.llm.messages import ToolUse
from treadle.testing import ScriptedProvider
from treadle.tools import RunContext


class Agent:
    """Calls a session's file tools directly, so that only their own checks apply."""

    def __init__(self, session):
        self.session = session
        self.root = session.workspace.root
        self.ctx = RunContext(deps=session.workspace)

    async def __call__(self, name, outside=False, **arguments):
        tool, call = getattr(self.session.get(Files), name), ToolUse("id", name, arguments)
        ctx = self.ctx.for_call(call, tool)
        approvals_of(ctx).outside_project = outside
        return await tool.run(call, ctx)

    async def ok(self, name, **arguments):
        output = await self(name, **arguments)
        assert not output.is_error, output.text
        return output.text

    async def fails(self, name, **arguments):
        output = await self(name, **arguments)
        assert output.is_error, output.text
        return output.text

    def put(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    async def change(self, before, tool="edit", **arguments):
        """Make a file, read it and change it. Returns the tool's output and the file's bytes."""
        path = self.put("f", before)
        await self.ok("read", path="f")
        return await self(tool, path="f", **arguments), path.read_bytes()

    def colleague(self):
        return Agent(self.session)


@pytest.fixture
async def agent(tmp_path):
    root = tmp_path / "work"
    root.mkdir()
    options = Options(model=ScriptedProvider(), deny=("read(*.secret)",))
    async with await open_session(Project(root), options) as session:
        yield Agent(session)
