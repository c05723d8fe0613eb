"""A real coding session on a scripted model, and a way to see all of a folder."""

import asyncio
import itertools
import os
import signal
import stat
import time

from treadle.coder import Options, Project, open_session
from treadle.coder.undo import FilesChanged, Undo
from treadle.llm import Notice
from treadle.runner.events import ToolEnd
from treadle.testing import ScriptedProvider, call


class Agent:
    @classmethod
    async def open(cls, folder, reviewer=None, mode="yolo", **options):
        self = cls()
        self.script, self.events = [], []
        self.provider = ScriptedProvider(then=self._reply)
        self.project = Project(folder)
        options = Options(model=self.provider, mode=mode, **options)
        self.session = await open_session(self.project, options, reviewer)
        self.session.subscribe(self.events.append)
        service = self.session.get(Undo)
        self.undo, self.redo, self.undo_since = service.undo, service.redo, service.undo_since
        return self

    async def _reply(self, request):
        while self.script and callable(self.script[0]):
            if asyncio.iscoroutine(waiting := self.script.pop(0)()):
                await waiting
        return self.script.pop(0) if self.script else "done"

    async def turn(self, *script, prompt="Go", failing=False):
        """A function in the script is the user, at work while the model thinks."""
        self.script, self.events[:] = list(script), []
        result = await self.session.prompt(prompt)
        assert result.reason == "completed", result.error
        assert failing or not self.errors, self.errors
        return result

    @property
    def errors(self):
        return [e.output for e in self.events if isinstance(e, ToolEnd) and e.is_error]

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]

    @property
    def files_changed(self):
        return [file for e in self.events if isinstance(e, FilesChanged) for file in e.files]

    async def close(self):
        await self.session.aclose()
        await self.project.aclose()


def bash(command, **options):
    return call("bash", command=command, **options)


def write(path, content):
    return call("write", path=str(path), content=content)


def edit(path, old, new):
    path = str(path)
    return [call("read", path=path), call("edit", path=path, old_string=old, new_string=new)]


def contents(folder, skip=(b".git",)):
    """Every entry's type, mode and bytes."""
    found, top = {}, os.fsencode(folder)
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in skip]
        for name in folders + files:
            path = os.path.join(parent, name)
            mode, data = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                data = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    data = file.read()
            found[os.path.relpath(path, top)] = (oct(mode), data)
    return found


async def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)


def killed_at(count, work):
    """Run `work` in a child that gets SIGKILL at its count-th change to a file. Says if it did."""
    if pid := os.fork():
        return os.WIFSIGNALED(os.waitpid(pid, 0)[1])
    calls = itertools.count(1)

    def deadly(real):
        def change(*arguments, **options):
            if next(calls) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)

        return change

    try:
        for name in ("rename", "unlink", "rmdir", "mkdir", "chmod", "fchmod", "symlink"):
            setattr(os, name, deadly(getattr(os, name)))
        work()
    finally:
        os._exit(0)
