"""Against servers that are too large to install for every run."""

import shutil

import pytest

from tests.support import programs

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]


async def check(agent, main, library, error):
    place = {"path": main, "line": 2, "query": "twice"}
    assert await agent.edit(main, "twice(1)", "twice(2)") == ""
    heading, row = (await agent.edit(main, "twice(2)", "twice(nope)")).split("\n")
    assert heading.startswith("New problems")
    assert row.startswith(f"{main}:2:16: error: ") and error in row
    assert await agent.edit(main, "twice(nope)", "twice(3)") == ""
    assert (await agent("lsp", operation="definition", **place)).startswith(f"{library}:1:")
    assert f"{main}:2:10: " in await agent("lsp", operation="references", **place)
    assert "twice" in await agent("lsp", operation="hover", **place)
    assert await agent("lsp", operation="symbols", path=library) == "1|function twice"
    assert f"{library}:1:" in await agent("lsp", operation="symbols", query="twice")
    await agent.edit(library, "twice", "thrice")
    assert "twice" in await agent("lsp", operation="diagnostics", path=main)


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("version", ["5", "7 on PATH", "7 in the project"])
async def test_typescript(bench, sandbox, version):
    older = programs.npm("typescript-language-server@4", "typescript@5")
    bench.install(older / "typescript-language-server")
    if version == "7 on PATH":
        bench.install(programs.npm("typescript@7") / "tsc")
    elif version == "7 in the project":
        installed = programs.npm("typescript@7").parent
        shutil.copytree(installed, bench.root / "node_modules", symlinks=True)
    bench.configure(sandbox=sandbox)
    bench.trust()
    bench.put("tsconfig.json", "{}")
    bench.put("lib.ts", "export function twice(n: number) { return 2 * n }\n")
    bench.put("main.ts", 'import { twice } from "./lib"\n/* 😀é */ twice(1), old_mistake\n')
    await check(await bench.open(), "main.ts", "lib.ts", "Cannot find name 'nope'")


@pytest.mark.parametrize("sandbox", [False, True])
async def test_clangd(bench, sandbox):
    bench.install(programs.conda("clang-tools") / "clangd")
    bench.configure(sandbox=sandbox)
    bench.put("lib.h", "static inline int twice(int n) { return 2 * n; }\n")
    bench.put("main.c", '#include "lib.h"\nf(){/*😀*/twice(1); return old_mistake; }\n')
    await check(await bench.open(), "main.c", "lib.h", "undeclared identifier 'nope'")
