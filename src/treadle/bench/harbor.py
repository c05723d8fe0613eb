"""Treadle as an agent for Harbor: `harbor run --agent treadle.bench.harbor:Treadle`.

This module runs on the host, in Harbor's own process. Nothing else in Treadle imports it.
"""

import importlib.metadata
import json
import shlex
import shutil
import tempfile
from pathlib import Path

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import PositiveFloat, PositiveInt

import treadle
from treadle.coder.store import export_session
from treadle.llm import PRESETS, Effort
from treadle.session import Transcript

HOME = "/installed-agent/treadle"
PROGRAM = f"{HOME}/venv/bin/treadle"
#: Treadle's status when it stops at a limit. The work so far is still worth grading.
AT_A_LIMIT = 3
# The image's Python is used if it is new enough. Otherwise uv fetches one that only Treadle sees.
_INSTALL = f"""\
set -e
cd {HOME}
if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv --clear venv
then
    venv/bin/python -m pip install --quiet ./source
else
    curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL={HOME}/uv sh
    UV_PYTHON_INSTALL_DIR={HOME}/python uv/uv venv --clear --python 3.12 venv
    uv/uv pip install --python venv/bin/python ./source
fi
chmod -R a+rX {HOME}
"""
_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "treadle"
version = "{version}"
dependencies = {dependencies}
scripts = {{ treadle = "treadle.cli:main" }}
"""


class TreadleOptions(InstalledAgentOptions):  # type: ignore[misc]
    """What `--agent-kwarg NAME=VALUE` can set. `config` takes a file of Treadle's settings."""

    reasoning_effort: Effort | None = None
    max_rounds: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    #: Seconds. Harbor does not tell an agent its limit, so only this gets the model a warning.
    timeout: PositiveFloat | None = None


class Treadle(BaseInstalledAgent):  # type: ignore[misc]
    """Installs this very copy of Treadle in the task's container, and runs it there unconfined."""

    capabilities = AgentCapabilities(atif=True, native_config=True, reasoning_effort=True)
    options_model = TreadleOptions

    @staticmethod
    def name() -> str:
        """The agent's name in Harbor's results."""
        return "treadle"

    def get_version_command(self) -> str:
        """A command that prints the installed release."""
        return f"{PROGRAM} --version | cut -d' ' -f2"

    async def install(self, environment: BaseEnvironment) -> None:
        """Put Treadle in a virtual environment of its own, which is not on the task's PATH."""
        await self.ensure_system_dependencies(environment, ("curl", "bash"))
        await self.exec_as_root(environment, f"mkdir -p {HOME}/source")
        with tempfile.TemporaryDirectory() as folder:
            _copy_source(Path(folder))
            await environment.upload_dir(folder, f"{HOME}/source")
        await self.exec_as_root(environment, _INSTALL)

    async def configure(self, environment: BaseEnvironment) -> None:
        """Store sessions among Harbor's logs, so that a run that it cuts off has a trajectory."""
        sessions = shlex.quote(f"{self.environment_logs_dir}/sessions")
        data = '"${XDG_DATA_HOME:-$HOME/.local/share}/treadle"'
        config = '"${XDG_CONFIG_HOME:-$HOME/.config}/treadle"'
        link = f"mkdir -p {sessions} {data} {config} && ln -sfn {sessions} {data}/sessions"
        await self.exec_as_agent(environment, link)
        if (source := self.config_source) is not None:
            settings = source.read_text() if isinstance(source, Path) else json.dumps(source)
            await self._upload(environment, "config.json", settings)
            await self.exec_as_agent(environment, f"cp {HOME}/config.json {config}/config.json")

    @with_prompt_template  # type: ignore[untyped-decorator]
    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        """Run one turn. The services that it starts stay up for the verifier."""
        if not self.model_name:
            raise ValueError("name the model, as in -m anthropic/claude-sonnet-5-5")
        # As input, since a `pkill -f` for a word of the instruction would match an argument.
        await self._upload(environment, "instruction.md", instruction)
        words = [PROGRAM, "-p", "--unconfined", "--keep-jobs", "--output", "json"]
        flags = {
            "--model": self.model_name,
            "--effort": self.options.reasoning_effort,
            "--max-rounds": self.options.max_rounds,
            "--max-cost": self.options.max_cost,
            "--timeout": self.options.timeout,
        }
        words += [f"{flag}={value}" for flag, value in flags.items() if value is not None]
        events = shlex.quote(f"{self.environment_logs_dir}/events.jsonl")
        command = (
            f"{shlex.join(words)} <{HOME}/instruction.md >{events}; status=$?; "
            f"case $status in 0|{AT_A_LIMIT}) ;; *) tail -n1 {events}; exit $status;; esac"
        )
        await self.exec_as_agent(environment, command, env=self._model_variables())

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Write `trajectory.json`, and report the tokens and the cost."""
        stored = list((self.logs_dir / "sessions").glob("*/*.jsonl"))
        if not stored:
            return
        transcript = Transcript(max(stored, key=lambda path: path.stat().st_mtime))
        (self.logs_dir / "trajectory.json").write_bytes(export_session(transcript, "atif"))
        context.n_input_tokens = transcript.usage.prompt_tokens
        context.n_cache_tokens = transcript.usage.cache_read_tokens
        context.n_output_tokens = transcript.usage.output_tokens
        context.cost_usd = transcript.usage.cost

    async def _upload(self, environment: BaseEnvironment, name: str, text: str) -> None:
        await self._upload_config_text(
            environment, content=text, remote_path=f"{HOME}/{name}", filename=name
        )

    def _model_variables(self) -> dict[str, str]:
        """Only the chosen provider's key and address leave the host."""
        preset = PRESETS.get(self.model_name.partition("/")[0])
        names = [*preset.key_variables, preset.url_variable] if preset else []
        return {name: value for name in names if name and (value := self._get_env(name))}


def _copy_source(folder: Path) -> None:
    """Make `folder` a project that installs the running package, wherever that came from."""
    package = Path(treadle.__file__).parent
    shutil.copytree(package, folder / "treadle", ignore=shutil.ignore_patterns("__pycache__"))
    needs = [
        each for each in importlib.metadata.requires("treadle") or () if "extra ==" not in each
    ]
    project = _PROJECT.format(version=treadle.__version__, dependencies=json.dumps(needs))
    (folder / "pyproject.toml").write_text(project)
