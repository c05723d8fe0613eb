"""The public surface as text, one fact a line.

`python -m tests.support.surface` adds what is new to tests/public_surface.txt. No line ever leaves
that file: a signature that has grown stands there in its old form too, and must still serve it.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import typing

import click
import msgspec

import treadle
import treadle.coder
from tests.support.programs import ROOT
from treadle.cli.root import treadle as root_command
from treadle.coder.config.schema import Written
from treadle.llm import Event

PINNED = ROOT / "tests/public_surface.txt"


def surface():
    lines = {*exports(), *flags(root_command, "treadle"), *routes(), *settings(Written, "")}
    return sorted(lines | set(events()))


def public_modules():
    """Those that have `__all__`."""
    source = ROOT / "src"
    files = [f for f in source.rglob("*.py") if re.search(r"(?m)^__all__ =", f.read_text())]
    names = (".".join(file.relative_to(source).with_suffix("").parts) for file in files)
    return sorted(name.removesuffix(".__init__") for name in names)


def exports():
    for name in public_modules():
        module = importlib.import_module(name)
        for export in getattr(module, "__all__", ()):
            yield f"name {name}.{export}"
            value = getattr(module, export)
            if typing.get_origin(value) is typing.Literal:
                yield from (f"value {export} {each}" for each in typing.get_args(value))
            elif inspect.isclass(value):
                yield from members(value)
            elif inspect.isfunction(value):
                yield call(export, value)


def members(cls):
    fields = getattr(cls, "__struct_fields__", ())
    if typing.is_typeddict(cls):
        yield from (f"option {cls.__name__}.{key}" for key in cls.__annotations__)
    elif fields or inspect.isfunction(cls.__init__):
        yield call(cls.__name__, cls)
        yield from (f"attribute {cls.__name__}.{name}" for name in attributes(cls))
    for name, value in inspect.getmembers_static(cls):
        value = getattr(value, "__func__", value)
        if name.startswith("_"):
            continue
        if isinstance(value, property):
            yield f"property {cls.__name__}.{name}"
        elif inspect.isfunction(value) and value.__module__.startswith("treadle"):
            yield call(f"{cls.__name__}.{name}", value)


def attributes(cls):
    """The public attributes that its `__init__` sets."""
    if inspect.isfunction(cls.__init__) and cls.__init__.__module__.startswith("treadle"):
        yield from re.findall(
            r"\bself\.([a-z]\w*)(?::[^=\n]+)? = ", inspect.getsource(cls.__init__)
        )


def call(name, function):
    def spell(parameter):
        plain = isinstance(parameter.default, str | int | float | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [spell(p) for p in inspect.signature(function).parameters.values()]
    signature = str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    return f"call {name}{signature}{' async' * inspect.iscoroutinefunction(function)}"


def flags(command, path):
    yield f"command {path}"
    for parameter in command.params:
        choices = "|".join(getattr(parameter.type, "choices", ()))
        yield from (f"flag {path} {name} {choices}".strip() for name in parameter.opts)
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from flags(command.get_command(None, name), f"{path} {name}")


def routes():
    from treadle.server.openapi import describe

    for path, methods in describe()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)


def settings(struct, prefix):
    for field in msgspec.structs.fields(struct):
        yield f"setting {prefix}{field.encode_name}"
        for kind in (field.type, *typing.get_args(field.type)):
            if inspect.isclass(kind) and issubclass(kind, msgspec.Struct):
                yield from settings(kind, f"{prefix}{field.encode_name}.")


def events():
    for module in pkgutil.walk_packages(treadle.__path__, "treadle."):
        if module.name.split(".")[1] in ("coder", "server", "workflow"):
            importlib.import_module(module.name)
    for cls in Event.__subclasses__():
        if cls.__module__.startswith("treadle"):
            yield f"event {cls.__struct_config__.tag}: {' '.join(cls.__struct_fields__)}"


def serves(new, old):
    """Whether a program written against the line `old` works with the line `new`."""
    kind = old.partition(" ")[0]
    if kind == "call" and new.partition("(")[0] == old.partition("(")[0]:
        return new.endswith(" async") == old.endswith(" async") and takes_the_same(new, old)
    if kind == "event" and new.partition(":")[0] == old.partition(":")[0]:
        return set(old.split()) <= set(new.split())
    if kind == "flag" and "|" in old and new.rpartition(" ")[0] == old.rpartition(" ")[0]:
        return set(old.split()[-1].split("|")) <= set(new.split()[-1].split("|"))
    return new == old


def takes_the_same(new, old):
    (ordered, defaults), (old_ordered, old_defaults) = parameters(new), parameters(old)
    kept = all(
        name in defaults
        and (default in (None, defaults[name]) or (default == "..." and defaults[name]))
        for name, default in old_defaults.items()
    )
    added = defaults.keys() - old_defaults.keys()
    in_place = ordered[: len(old_ordered)] == old_ordered
    return kept and in_place and all(defaults[name] is not None for name in added)


def parameters(line):
    """The positional names in order, and each name's default as text, or None if it has none."""
    signature = line[line.index("(") : line.rindex(")") + 1]
    given = ast.parse(f"def f{signature}: ...").body[0].args
    ordered = [each.arg for each in (*given.posonlyargs, *given.args)]
    values = [None] * (len(ordered) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = ordered + [each.arg for each in given.kwonlyargs]
    defaults = {n: v and ast.unparse(v) for n, v in zip(names, values, strict=True)}
    starred = {"*": given.vararg, "**": given.kwarg}
    return ordered, defaults | {stars: "..." for stars, there in starred.items() if there}


def differences():
    """The pinned lines that no longer hold, and the lines that are not pinned yet."""
    now = set(surface())
    pinned = set(PINNED.read_text().splitlines())
    broken = [old for old in pinned - now if not any(serves(new, old) for new in now)]
    return sorted(broken), sorted(now - pinned)


if __name__ == "__main__":
    lines = {*PINNED.read_text().splitlines(), *surface()}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
