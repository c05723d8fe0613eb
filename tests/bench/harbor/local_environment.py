"""A Harbor environment that is this machine. It is safe only inside the test's own sandbox."""

import asyncio
import os
import shutil
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

FOLDERS = ("/app", "/tests", "/root/.local", "/logs/agent", "/logs/verifier", "/logs/artifacts")


class Local(BaseEnvironment):
    @staticmethod
    def type():
        return "local"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        for folder in FOLDERS:
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder)

    async def stop(self, delete):
        pass

    async def upload_file(self, source_path, target_path):
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, target_path)

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, target_dir, dirs_exist_ok=True)

    download_file = upload_file
    download_dir = upload_dir

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        # Like a container, it has none of the host's variables but those that it is given.
        own = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        own |= {
            "PATH": os.environ["CONTAINER_PATH"],
            "HOME": "/root",
            **(self._merge_env(env) or {}),
        }
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            "bash", "-c", command, cwd=cwd or "/app", env=own, **pipes
        )
        out, errors = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(
            stdout=out.decode(), stderr=errors.decode(), return_code=process.returncode
        )
