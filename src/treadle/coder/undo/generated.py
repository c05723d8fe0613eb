"""Which ignored files a program made and can make again. Those are never saved."""

import os

_FOLDERS = frozenset(
    b"""node_modules bower_components jspm_packages .pnpm-store .yarn vendor Pods Carthage deps
    .venv venv .tox .nox .eggs .pixi .conda site-packages __pypackages__ .direnv .bundle .terraform
    build _build .build dist dist-newstyle target obj DerivedData .stack-work zig-out CMakeFiles
    .next .nuxt .output .svelte-kit .astro .angular .docusaurus .vite .expo .dart_tool .gradle
    __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .cache .parcel-cache .turbo .nx
    .sass-cache .zig-cache .ccls-cache .import_linter_cache coverage htmlcov .nyc_output""".split()
)
_ENDINGS = tuple(
    b""".pyc .pyo .o .obj .class .gcda .gcno .tsbuildinfo .egg-info .coverage .eslintcache
    .DS_Store .swp .swo .pid""".split()
)
#: A cache says what it is with the first of these, and a Python environment with the second.
_MARKERS = (b"CACHEDIR.TAG", b"pyvenv.cfg")


def has_generated_name(path: bytes) -> bool:
    """Whether the path is, or is in, what is by convention a dependency, build or cache folder."""
    return any(name in _FOLDERS or name.endswith(_ENDINGS) for name in path.split(b"/"))


def is_generated_file(path: bytes) -> bool:
    """Judge an ignored file by its own name: a tracked `vendor/` may hold someone's `.env`."""
    return path.endswith(_ENDINGS)


def is_generated_folder(location: bytes, *, ignored: bool) -> bool:
    """Judge a folder by its name and its marker files.

    One that no rule ignores counts only if it ignores itself, as `.pytest_cache` does.
    """
    named = has_generated_name(os.path.basename(location))
    if ignored:
        return named or _holds(location, *_MARKERS)
    return named and _holds(location, b".gitignore") and _holds(location, *_MARKERS)


def _holds(folder: bytes, *names: bytes) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)
