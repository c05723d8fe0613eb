"""Take pictures of `treadle web` from the real program, against a scripted model on loopback."""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

from tests.support.browser import PHONE, WIDE, Web, chromium
from tests.support.command import Command, git
from tests.support.model_server import ModelServer
from tests.web.tour import SETTINGS, prepare, visit_screens

README_PICTURE = Path("docs/browser.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="also save every screen here")
    folder = parser.parse_args().all
    with chromium() as browser, tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        home = Path(scratch).resolve()
        variables = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        servers = ("OLLAMA_HOST", "LMSTUDIO_BASE_URL", "VLLM_BASE_URL", "LLAMACPP_BASE_URL")
        os.environ.clear()
        os.environ.update(variables | dict.fromkeys(servers, f"{model.url}/none"))
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        (project := home / "ledger").mkdir()
        git(project, "init", "-qb", "main")
        treadle = Command(project, home, model.url)
        treadle.configure(sandbox={"enabled": False}, **SETTINGS)
        web = Web(treadle, "web")
        try:
            sessions = prepare(web, model, project)
            for size, options in {"wide": WIDE, "narrow": PHONE}.items():
                with browser.new_context(**options, device_scale_factor=1.5) as profile:
                    page = profile.new_page()
                    for name, theme in _each_theme(visit_screens(page, web, sessions)):
                        page.emulate_media(color_scheme=theme)
                        if folder:
                            page.screenshot(path=folder / f"{name}-{size}-{theme}.png")
                        if (name, size, theme) == ("split", "wide", "light"):
                            page.screenshot(path=README_PICTURE)
                            if not folder:
                                return
        finally:
            web.stop()


def _each_theme(screens):
    for name in screens:
        yield from zip(itertools.repeat(name), ("light", "dark"))


if __name__ == "__main__":
    main()
