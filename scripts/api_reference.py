"""Write the API reference, docs/api/, from the source of every name in an `__all__`.

It reads the source and imports nothing, so it needs no extras and shows types as they are written.
It fails if a public class, function or method has no docstring. With --check it writes nothing,
and also fails if a page is out of date.
"""

import ast
import functools
import re
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"
PAGES = ROOT / "docs/api"
#: The command line, which no program imports.
LEFT_OUT = ("treadle.cli",)
WIDTH = 100
NOTICE = """\
<!-- Written by scripts/api-reference. Change the docstrings, not this page. -->
<!-- fmt:off -->"""
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Definition:
    """Where a name is defined. A name that stands for a module has no node."""

    module: str
    node: ast.stmt | None


@functools.cache
def load(module):
    """A module's tree and lines, or None if it is not Treadle's."""
    base = SOURCE.joinpath(*module.split("."))
    for path in (base / "__init__.py", base.with_suffix(".py")):
        if path.is_file():
            text = path.read_text()
            return ast.parse(text), text.split("\n")
    return None


def statements(body):
    """A block's statements, with those under `if` and `with`, as a type checker sees them."""
    for node in body:
        if isinstance(node, ast.If | ast.With):
            yield from statements(node.body + getattr(node, "orelse", []))
        else:
            yield node


def name_of(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(node, "name", None) or getattr(target, "id", None)


def exports(module):
    for node in statements(load(module)[0].body):
        if name_of(node) == "__all__":
            return ast.literal_eval(node.value)
    return []


def find(module, name):
    """Follow imports to a name's definition. Of overloads, the last is the real one."""
    if not load(module):
        return None
    body = list(statements(load(module)[0].body))
    if defined := [node for node in body if name_of(node) == name]:
        return Definition(module, defined[-1] if isinstance(defined[0], FUNCTIONS) else defined[0])
    if load(f"{module}.{name}") and name in exports(module) and not imported(body, name, module):
        return Definition(f"{module}.{name}", None)
    source = imported(body, name, module)
    return find(*source) if source else None


def imported(body, name, module):
    for node in body:
        if isinstance(node, ast.ImportFrom) and node.module != module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return node.module, alias.name
    return None


def public_modules():
    paths = SOURCE.glob("treadle/**/*.py")
    parts = [path.relative_to(SOURCE).with_suffix("").parts for path in paths]
    names = {".".join(each).removesuffix(".__init__") for each in parts}
    return sorted(name for name in names if not name.startswith(LEFT_OUT) and exports(name))


def signature(node, name, *, bound=False):
    """As it is written, with a parameter on each line if it is long."""
    arguments = ast.unparse(node.args)
    parameters = split_at_commas(arguments)[1:] if bound else split_at_commas(arguments)
    parameters = [re.sub("=(NO_OUTPUT|ANY_DEPS)$", "=None", text) for text in parameters]
    parameters = [re.sub(r"^(\w+: [^=]+)=", r"\1 = ", text) for text in parameters]
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{name}("
    if len(line := f"{start}{', '.join(parameters)}){returns}") <= WIDTH:
        return line
    return "\n".join([start, *(f"    {parameter}," for parameter in parameters), f"){returns}"])


def split_at_commas(text):
    parts = [""]
    depth = 0
    for token in re.findall(r"'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"|.", text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def as_written(module, node):
    """A statement with its comments, since a field or an alias has no docstring."""
    lines = load(module)[1]
    start = node.lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return textwrap.dedent("\n".join(lines[start : node.end_lineno])).replace("#:", "#")


def prose(docstring):
    """A docstring as Markdown. The entries under `Args:` become a list."""
    text, _, arguments = docstring.partition("\n\nArgs:\n")
    entries = re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(arguments)).replace(
        "\n    ", "\n  "
    )
    text = f"{text}\n\n{entries}".strip()
    return re.sub(r"(`[^`]*`)|<", lambda match: match[1] or "&lt;", text)


def code(text):
    return f"```python\n{text}\n```"


def lineage(definition):
    """A class and those of its bases that are Treadle's, nearest first."""
    yield definition
    for base in definition.node.bases:
        name = getattr(base.value if isinstance(base, ast.Subscript) else base, "id", "")
        if (found := find(definition.module, name)) and isinstance(found.node, ast.ClassDef):
            yield from lineage(found)


def methods(definition):
    body = statements(definition.node.body)
    return {node.name: node for node in body if isinstance(node, FUNCTIONS) and not is_setter(node)}


def decorators(node):
    return [ast.unparse(decorator) for decorator in node.decorator_list]


def is_setter(node):
    return any(name.endswith(".setter") for name in decorators(node))


class Reference:
    def __init__(self):
        self.modules = public_modules()
        self.undocumented = []
        self.homes = {}  # each name is described once, by the exporter nearest to its source
        for module in sorted(self.modules, key=lambda name: (name == "treadle", len(name))):
            for name in exports(module):
                if (found := find(module, name)) is None:
                    sys.exit(f"{module} exports {name}, but nothing defines it")
                contains = module != "treadle" and f"{found.module}.".startswith(f"{module}.")
                if contains or found not in self.homes:
                    self.homes[found] = module

    def pages(self):
        pages = {f"{module}.md": self.page(module) for module in self.modules}
        rows = [f"| [`{m}`]({m}.md) | {summary(m)} |" for m in self.modules]
        table = "\n".join(["| Module | What it holds |", "|---|---|", *rows])
        return pages | {"README.md": f"{NOTICE}\n\n# API reference\n\n{table}\n"}

    def page(self, module):
        parts = [NOTICE, f"# {module}", prose(ast.get_docstring(load(module)[0]) or "")]
        elsewhere = []
        sections = []
        for name in sorted(exports(module), key=str.lower):
            found = find(module, name)
            if found.node is None:
                elsewhere.append(
                    f"[`{name}`]({found.module}.md)"
                    if found.module in self.modules
                    else f"`{name}`"
                )
            elif (home := self.homes[found]) != module:
                elsewhere.append(f"[`{name}`]({home}.md#{name.lower()})")
            else:
                sections += [f"## {name}", *self.describe(name, found)]
        if elsewhere:
            parts.append("It exports these from other modules:\n" + ",\n".join(elsewhere) + ".")
        return "\n\n".join(filter(None, parts + sections)) + "\n"

    def describe(self, name, found):
        node = found.node
        if isinstance(node, FUNCTIONS):
            return [code(signature(node, name)), self.docstring(found.module, name, [node])]
        if isinstance(node, ast.ClassDef):
            return self.describe_class(name, found)
        return [code(as_written(found.module, node))]

    def describe_class(self, name, found):
        classes = list(lineage(found))
        # What a public base has is described there.
        own = [found, *(each for each in classes[1:] if each not in self.homes)]
        bases = ", ".join(ast.unparse(base) for base in found.node.bases)
        lines = [f"class {name}({bases})" if bases else f"class {name}"]
        for each in reversed(own):
            for node in statements(each.node.body):
                if isinstance(node, ast.AnnAssign) and not name_of(node).startswith("_"):
                    lines.append(textwrap.indent(as_written(each.module, node), "    "))
        if made := next(filter(None, (methods(each).get("__init__") for each in classes)), None):
            lines += ["", signature(made, name, bound=True)]
        parts = [code("\n".join(lines)), self.docstring(found.module, name, [found.node])]
        for method in dict.fromkeys(method for each in own for method in methods(each)):
            if not method.startswith("_") or method == "__call__":
                nodes = [methods(each)[method] for each in classes if method in methods(each)]
                title = f"{name}.{method}"
                parts += [f"### {title}", code(method_signature(nodes[0]))]
                parts.append(self.docstring(found.module, title, nodes))
        return parts

    def docstring(self, module, name, nodes):
        """A method that has none has that of the one which it overrides."""
        if text := next(filter(None, map(ast.get_docstring, nodes)), None):
            return prose(text)
        self.undocumented.append(f"{module}: {name} has no docstring")
        return ""


def method_signature(node):
    if any(name.endswith("property") for name in decorators(node)):
        return f"{node.name}: {ast.unparse(node.returns) if node.returns else 'Any'}"
    kinds = [f"@{name}\n" for name in decorators(node) if name in ("classmethod", "staticmethod")]
    return "".join(kinds) + signature(node, node.name, bound="staticmethod" not in decorators(node))


def summary(module):
    return " ".join((ast.get_docstring(load(module)[0]) or "").partition("\n\n")[0].split())


def main(check):
    reference = Reference()
    pages = reference.pages()
    stored = {path.name: path.read_text() for path in PAGES.glob("*.md")}
    stale = sorted(name for name in pages | stored if pages.get(name) != stored.get(name))
    faults = list(reference.undocumented)
    for name in stale:
        if check:
            faults.append(f"docs/api/{name} is out of date: run scripts/api-reference")
        elif name in pages:
            PAGES.mkdir(exist_ok=True)
            (PAGES / name).write_text(pages[name])
        else:
            (PAGES / name).unlink()
    return "\n".join(faults) or None


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit(__doc__)
    sys.exit(main(check=bool(sys.argv[1:])))
