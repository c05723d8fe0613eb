"""Everyday jobs, run in a plain shell and then through Treadle on each backend, must end alike.

Both runs use the same paths and dates, so even the commits' ids are compared.
"""

import asyncio
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.coder.sandbox.harness import once
from tests.coder.sandbox.worlds import DENIALS, LAYOUTS, build, restore, save, shell, state
from tests.support import programs

pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("same_dates")]

#: A job that starts with `?` asks one question. They run in order, on one repository.
GIT_JOBS = """
git status --short && git diff --exit-code
echo a >> a.txt && git add -A && git commit -qm "Change a"
echo b > b.txt && git add . && git commit -q --amend --no-edit
echo c >> a.txt && git commit -qam "Again"
echo dirty >> a.txt && echo new > new.txt && git stash -qu
git stash pop -q && git checkout -q -- . && git clean -fdq
git switch -q topic
git commit -qam "Nothing of the settings may be reverted"
git switch -q work && git branch -m topic renamed
git switch -qc side && git mv b.txt c.txt && git commit -qm Move
git switch -q work && git merge -q --no-ff side && git branch -d side
git merge -q renamed
git reset -q --hard HEAD~1
git rebase -q origin/topic
git revert --no-edit HEAD && git cherry-pick HEAD~1
git tag -a v1 -m One && git tag light && git tag -d light
git config user.name Someone && git config pull.rebase true && git commit -qm Me --allow-empty
git remote add up https://git.test/up.git && git remote rename up upstream
git remote set-url upstream git@git.test:up.git && git remote remove upstream
git fetch -q --prune && git branch -u origin/main
?git push -qu origin work
git pull -q && git branch --unset-upstream
git gc -q && git branch -D renamed && git pack-refs --all
git worktree add -q -b extra wt origin/main
git worktree move wt moved
git worktree remove moved
git init -q && touch run && chmod +x run && git add run && git commit -qm Run
git config http.postBuffer 1000000 && git config core.fileMode false
git submodule -q add ~/lib.git vendor && git commit -qm Vendor
(cd vendor && git switch -qc fix && git commit -qm Fix --allow-empty) && git commit -qam Bump
git submodule -q deinit -f vendor && git submodule -q update --init
git init -q --bare ignored/r.git && git remote add own ignored/r.git && git push -q own work
git bisect start HEAD HEAD~3 && git bisect run true && git bisect reset
git show HEAD~1 > $TMPDIR/p && git notes add -m Note && git apply --stat $TMPDIR/p
cp -a . $TMPDIR/c && (cd $TMPDIR/c; test -f .git || git remote remove origin); rm -r $TMPDIR/c
git sparse-checkout set --no-cone "*" "!a.txt" && test ! -e a.txt && git sparse-checkout disable
"""
ORIGIN = """
git config --global protocol.file.allow always
git init -qb main lib; git -C lib commit -qm Lib --allow-empty; git clone -q --bare lib ~/lib.git
git init -qb main seed && cd seed && mkdir vault .claude
echo a > a.txt; echo ignored > .gitignore; echo key > vault/key; echo A=1 > .env.sample
echo '{}' > .claude/settings.json; git add -A; git commit -qm Start; git switch -qc topic
echo '{"permissions": {}}' > .claude/settings.json; echo '{}' > .mcp.json
git add -A; git commit -qm Topic; git switch -q main; cd ..; git clone -q --bare seed origin.git
"""


async def compare(bench, jobs, folder, restored, runs):
    """`restored` are put back between runs. `runs` has each backend with its settings."""
    jobs = jobs.strip().split("\n")
    for path in restored:
        save(path)
    expected = []
    for job in jobs:
        plain = await asyncio.to_thread(shell, job.lstrip("?"), folder)
        assert (plain.returncode == 0) == ("may be reverted" not in job), (job, plain)
        expected.append((plain.returncode, state(folder)))
    for kind, settings in runs:
        for path in restored:
            restore(path)
        options = {"mode": "default"}
        opened = await bench(kind, folder=folder, options=options, **settings)
        opened.user.answer = once
        for job, (code, (files, repository)) in zip(jobs, expected, strict=True):
            opened.user.asked.clear()
            result = await opened.call(command=job.lstrip("?"))
            context = f"{kind} {settings}: {job}\n{result.output}"
            assert result.details.get("exit_code") == code, context
            found = state(folder)
            assert found[0] == files, context
            assert found[1] == repository, context
            asks = job.startswith("?") and (kind != "landlock-alone" or "push" in job)
            changes_hidden_files = re.search("sparse-checkout|worktree (re)?move", job)
            asks |= bool("permissions" in settings and changes_hidden_files)
            assert len(opened.user.asked) == asks, (context, opened.user.asked)
        await opened.session.aclose()


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_git(bench, layout, tmp_path):
    world, folder = build(tmp_path, ORIGIN, layout)
    denied = {"permissions": DENIALS}
    if layout == "clone":
        runs = [("bubblewrap", {}), ("bubblewrap", denied), ("landlock-alone", {})]
    else:
        runs = [("bubblewrap", {}), ("landlock", denied)]
    await compare(bench, GIT_JOBS, folder, [world], runs)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data := content if isinstance(content, bytes) else content.encode())
    return data


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def bin_of(program, package):
    """Where the machine has the program, or else conda-forge's build."""
    found = shutil.which(program)
    return Path(found).parent if found else programs.conda(package)


def python_jobs(site, project):
    info = "tiny-1.0.dist-info"
    wheel = {
        "tiny.py": "VALUE = 1\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    put(site / "files.test" / (name := "tiny-1.0-py3-none-any.whl"), zipped(wheel))
    put(site / "pypi.test/tiny/index.html", f'<a href="https://files.test/{name}">{name}</a>')
    tables = 'name = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["tiny"]'
    put(project / "pyproject.toml", f"[project]\n{tables}\n")
    variables = dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), "https://pypi.test/")
    variables |= {"PIP_CONFIG_FILE": os.devnull, "UV_PYTHON": sys.executable}
    jobs = f"""
?{sys.executable} -m pip install -q --no-compile --disable-pip-version-check --target lib tiny
?uv sync -q
uv run -q --offline python -B -c 'import tiny'
"""
    return jobs, bin_of("uv", "uv"), variables


def npm_jobs(site, project):
    manifest = {"name": "tiny", "version": "1.0.0"}
    files = {"package/package.json": json.dumps(manifest), "package/index.js": "exports.one = 1"}
    put(site / "files.test/tiny.tgz", tarred(files))
    release = manifest | {"dist": {"tarball": "https://files.test/tiny.tgz"}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    put(site / "npm.test/tiny", json.dumps(listing))
    put(project / "package.json", '{"name": "app"}')
    variables = {"npm_config_cafile": os.environ["SSL_CERT_FILE"]}
    put(project / ".npmrc", "registry=https://npm.test/\naudit=false\nupdate-notifier=false\n")
    return "?npm install tiny\nnode -e 'require(\"tiny\")'", bin_of("npm", "nodejs"), variables


def cargo_jobs(site, project):
    files = {
        "tiny-1.0.0/Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\n',
        "tiny-1.0.0/src/lib.rs": "pub const ONE: u8 = 1;",
    }
    digest = hashlib.sha256(put(site / "files.test/tiny/1.0.0/download", tarred(files))).hexdigest()
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
    put(site / "crates.test/ti/ny/tiny", json.dumps(entry))
    put(site / "crates.test/config.json", '{"dl": "https://files.test"}')
    needs = '[dependencies]\ntiny = { version = "1", registry = "own" }'
    put(project / "Cargo.toml", f'[package]\nname = "app"\nversion = "1.0.0"\n{needs}\n')
    put(project / "src/lib.rs", "extern crate tiny;")
    put(project / ".gitignore", "target\n")
    folder = bin_of("cargo", "rust")
    if (folder / "rustup").exists():  # it would look for its toolchains in the test's home
        which = [folder / "rustup", "which", "cargo"]
        folder = Path(subprocess.check_output(which, env=programs.REAL_ENVIRONMENT).decode()).parent
    variables = {"CARGO_REGISTRIES_OWN_INDEX": "sparse+https://crates.test/"}
    return "?cargo fetch -q\ncargo check -q --offline", folder, variables


def go_jobs(site, project):
    module = "example.test/tiny"
    files = {"go.mod": f"module {module}\n", "tiny.go": "package tiny\nconst One = 1\n"}
    versions = site / "go.test" / module / "@v"
    put(versions / "v1.0.0.zip", zipped({f"{module}@v1.0.0/{n}": t for n, t in files.items()}))
    put(versions / "v1.0.0.mod", files["go.mod"])
    put(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
    put(versions / "list", "v1.0.0\n")
    put(project / "go.mod", "module app\n\ngo 1.19\n")
    put(project / "app.go", f'package app\nimport "{module}"\nconst Two = tiny.One + 1\n')
    variables = {"GOPROXY": "https://go.test", "GOSUMDB": "off", "GOTOOLCHAIN": "local"}
    return "?go mod tidy\ngo build ./...", bin_of("go", "go-nocgo"), variables


def maven_jobs(site, project):
    start = "<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>"
    name = "<groupId>g</groupId><artifactId>base</artifactId><version>1</version>"
    put(site / "maven.test/g/base/1/base-1.pom", f"{start}{name}</project>")
    child = f"<parent>{name}<relativePath/></parent><artifactId>app</artifactId>"
    put(project / "pom.xml", f"{start}{child}</project>")
    mirror = "<mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://maven.test</url></mirror>"
    put(project / "settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    port = os.environ["http_proxy"].rpartition(":")[2]
    options = f"-Duser.home={Path.home()} -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port}"
    options += " -Daether.connector.http.useSystemProperties=true -XX:TieredStopAtLevel=1"
    options += " -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto -XX:+UnlockDiagnosticVMOptions"
    options += " -XX:-BytecodeVerificationRemote"
    return "?mvn -q -gs settings.xml validate", bin_of("mvn", "maven"), {"MAVEN_OPTS": options}


def transfer_jobs(site, project):
    put(Path.home() / ".git-credentials", "https://me:fake@other.test\n")
    script = f"""
        git config --global credential.helper store
        git clone -q --bare {project} {site}/git.test/public.git
        git clone -q --bare {project} {site}/git.test/private.git
        git remote add private https://other.test/private.git"""
    assert shell(f"set -e; {script}", project).returncode == 0
    jobs = """
?curl -fsS https://site.test/page -o secure && curl -fsS http://other.test/page -o plain
?head -c 300000 /dev/zero | curl -fsS -T - -X POST http://site.test/ -o echoed
?git clone -q https://git.test/public.git cloned
?git commit -qm New --allow-empty && git push -qu private main
"""
    return jobs, Path("/usr/bin"), {}


@pytest.mark.parametrize(
    ("prepare", "other_backend"),
    [
        *((jobs, "landlock") for jobs in (python_jobs, cargo_jobs, transfer_jobs)),
        *((jobs, "landlock-alone") for jobs in (npm_jobs, go_jobs, maven_jobs)),
    ],
)
async def test_packages_and_remotes(
    bench, internet, prepare, other_backend, project, home, monkeypatch
):
    jobs, folder, variables = prepare(internet.folder, project)
    for name, value in (variables | {"PATH": f"{folder}:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    for cache in (".cache", ".npm", ".cargo", ".m2", "go/pkg"):
        (home / cache).mkdir(parents=True)
    runs = [("bubblewrap", {"undo": {}}), (other_backend, {})]
    await compare(bench, jobs, project, [project, home, internet.folder], runs)
