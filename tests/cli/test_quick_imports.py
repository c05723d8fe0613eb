"""The quick finder and loader against Python's own, which are the reference."""

import compileall
import os
import pkgutil
import random
import sys
import zipfile
from importlib.machinery import PathFinder, SourceFileLoader

import pytest

from treadle.cli.quick_imports import QuickFinder

FORMS = ("m.py", "m.pyi", "m.pyc", "m.so", "m", "m/__init__.py", "m/__init__.so", "m/other.py")


def facts(spec):
    return spec and (spec.origin, spec.cached, spec.submodule_search_locations, spec.has_location)


def test_it_finds_what_python_finds_among_the_installed_modules():
    finder = QuickFinder()
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    specs = [finder.find_spec(module.name, path) for module in pkgutil.iter_modules(path)]
    assert len(found := list(filter(None, specs))) > 200
    assert [facts(s) for s in found] == [facts(PathFinder.find_spec(s.name, path)) for s in found]


def test_it_never_finds_another_module_than_python_would(tmp_path):
    chance = random.Random(1)
    answered = 0
    for case in range(300):
        path = [tmp_path / f"{case}-{index}" for index in range(3)]
        for folder in path:
            forms = chance.sample(FORMS, chance.randrange(3))
            if chance.random() < 0.1:
                with zipfile.ZipFile(folder, "w") as archive:
                    archive.writestr("m.py", "")
                continue
            for file in (folder / form for form in sorted(forms, reverse=True)):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        if spec := QuickFinder().find_spec("m", list(map(str, path))):
            answered += 1
            assert facts(spec) == facts(PathFinder.find_spec("m", list(map(str, path))))
    assert answered > 30


def spoil(folder, how):
    (bytecode,) = folder.glob("__pycache__/*")
    if how == "edited":
        (folder / "m.py").write_text("value = 'changed'")
    elif how == "edited to the same size":
        (folder / "m.py").write_text("value = 2")
        os.utime(folder / "m.py", (1, 1))
    elif how == "moved":
        return folder.rename(folder.with_name("fold"))
    elif how == "removed":
        bytecode.unlink()
    elif how == "of another Python":
        bytecode.write_bytes(b"??" + bytecode.read_bytes()[2:].replace(b"value", b"other"))
    return folder


@pytest.mark.parametrize(
    "how", ["fresh", "edited", "edited to the same size", "moved", "removed", "of another Python"]
)
def test_bytecode_is_used_only_where_python_would_use_it(tmp_path, how, monkeypatch):
    (folder := tmp_path / "folder").mkdir()
    (folder / "m.py").write_text("value = 1")
    compileall.compile_dir(folder, quiet=1)
    folder = spoil(folder, how)
    usual = SourceFileLoader("m", str(folder / "m.py"))
    if how == "fresh":
        expected = usual.get_code("m")
        monkeypatch.setattr(SourceFileLoader, "get_code", None)  # so that it cannot fall back
    code = QuickFinder().find_spec("m", [str(folder)]).loader.get_code("m")
    assert code == (expected if how == "fresh" else usual.get_code("m"))
    assert code.co_filename == usual.path
