import pytest

MODES = ("default", "accept-edits", "plan", "yolo")


@pytest.mark.parametrize(
    ("tool", "path", "rules", "effect"),
    [
        ("read", "README.md", (), "allow"),
        ("read", "../other/x", (), "allow"),
        ("read", ".env", ("-read(.env)",), "deny"),
        ("read", "src/.env", ("-Read(.env)",), "deny"),
        ("read", "../other/.env", ("-read(.env)",), "deny"),
        ("read", "src/../.env", ("-Read(./.env)",), "deny"),
        ("read", "src/.env", ("-Read(./.env)",), "allow"),
        ("read", ".env.local", ("-Read(./.env.*)",), "deny"),
        ("read", "a/b/k.pem", ("-read(**/*.{pem,key})",), "deny"),
        ("read", "secrets/key", ("-read(secrets)",), "deny"),
        ("read", "secrets/key", ("-read(secrets/)",), "deny"),
        ("read", "secrets/key", ("-Read(/secrets/**)",), "deny"),
        ("read", "secretsx/key", ("-read(secrets/**)",), "allow"),
        ("read", "app/[id]/x", ("-read(app/[id]/**)",), "deny"),
        ("read", "cafe\u0301/x", ("-read(caf\u00e9/**)",), "deny"),
        ("read", "/etc/hosts", ("-Read(//etc/**)",), "deny"),
        ("read", "/etc/hosts", ("-read(/etc/**)",), "deny"),
        ("read", "~/notes/x", ("-read(~/notes/**)",), "deny"),
        ("read", ".env", ("?read(.env)", "+read"), "ask"),
        ("read", "~/.ssh/id_ed25519", ("+read(~/.ssh/**)",), "deny"),
        ("read", "/proc/1/environ", (), "deny"),
        ("read", "a\0b", (), "deny"),
        ("grep", "secrets", ("-read(secrets/**)",), "deny"),
        ("glob", "secrets", ("-read(secrets/**)",), "deny"),
        ("lsp", "secrets/key", ("-read(secrets/**)",), "deny"),
        ("grep", ".", ("-read(secrets/**)",), "allow"),
        ("grep", ".", ("-Grep",), "deny"),
        ("edit", "src/app.py", (), "ask"),
        ("edit", "src/app.py", ("+edit(src/**)",), "allow"),
        ("write", "src/new.py", ("+Edit(/src/**)",), "allow"),
        ("edit", "src/../README.md", ("+edit(src/**)",), "ask"),
        ("edit", "src/app.py", ("+write",), "ask"),
        ("write", "src/new.py", ("+write", "-edit(src/**)"), "deny"),
        ("write", "src/new.py", ("-Edit",), "deny"),
        ("edit", "src/app.py", ("-Write(src/**)",), "deny"),
        ("edit", ".env", ("+edit", "-read(.env)"), "deny"),
        ("write", "../other/y", ("+edit",), "ask"),
        ("write", "../other/y", ("+edit(**)",), "ask"),
        ("write", "../other/y", ("+edit(../other/**)",), "allow"),
        ("write", "../other/.git/config", ("+edit(../other/**)",), "deny"),
    ],
)
async def test_a_path_meets_the_rules(rule, tool, path, rules, effect):
    assert (await rule(tool, {"path": path}, rules)).effect == effect


@pytest.mark.parametrize(
    ("tool", "arguments", "rules", "effects"),
    [
        ("read", {"path": ".env"}, ("-read(.env)",), "deny deny deny deny"),
        ("edit", {"path": "README.md"}, (), "ask allow deny allow"),
        ("edit", {"path": "README.md"}, ("+edit",), "allow allow deny allow"),
        ("edit", {"path": "README.md"}, ("?edit(*.md)",), "ask ask deny allow"),
        ("write", {"path": "../other/y"}, (), "ask ask deny ask"),
        ("write", {"path": ".git/hooks/pre-commit"}, ("+edit",), "deny deny deny deny"),
        ("write", {"path": ".mcp.json"}, (), "deny deny deny deny"),
        ("web_search", {"query": "x"}, (), "ask ask ask allow"),
        ("web_search", {"query": "x"}, ("+WebSearch",), "allow allow allow allow"),
        ("web_fetch", {"url": "https://a.test"}, (), "ask ask ask allow"),
        ("web_fetch", {"url": "https://a.test"}, ("-WebFetch",), "deny deny deny deny"),
        ("mcp__shop__buy", {}, (), "ask ask deny allow"),
        ("mcp__shop__buy", {}, ("+mcp__shop",), "allow allow deny allow"),
        ("mcp__shop__buy", {}, ("+mcp__shop__*", "-mcp__shop__buy"), "deny deny deny deny"),
        ("mcp__shopping__buy", {}, ("+mcp__shop",), "ask ask deny allow"),
        ("mcp__my_shop__buy", {}, ("-mcp__my.shop",), "deny deny deny deny"),
        ("task", {"prompt": "x"}, (), "allow allow allow allow"),
        ("task", {"isolation": "worktree"}, (), "allow allow deny allow"),
        ("task", {"agent": "explore"}, ("-Task(Explore)",), "deny deny deny deny"),
        ("task", {}, ("-Task(Explore)",), "allow allow allow allow"),
        ("task", {}, ("-Agent(general-purpose)",), "deny deny deny deny"),
        ("skill", {"name": "deploy"}, ("?Skill(deploy:*)",), "ask ask ask allow"),
        ("todo", {}, (), "allow allow allow allow"),
        ("my_tool", {}, (), "ask ask deny allow"),
    ],
)
async def test_each_mode_with_no_sandbox(rule, tool, arguments, rules, effects):
    assert [(await rule(tool, arguments, rules, mode)).effect for mode in MODES] == effects.split()


async def test_edits_need_no_approval_while_a_sandbox_works(rule):
    assert (await rule("edit", {"path": "README.md"}, confined=True)).effect == "allow"


@pytest.mark.parametrize(
    ("url", "effect"),
    [
        ("https://docs.test/x", "allow"),
        ("HTTPS://api.Docs.test.:8443/", "allow"),
        ("https://notdocs.test/", "ask"),
        ("https://docs.test.evil.test/", "ask"),
        ("https://evil.test/?docs.test", "ask"),
        ("https://docs.test@evil.test/", "ask"),
        ("https://secret.docs.test./", "deny"),
        ("https://xn--bcher-kva.test/", "deny"),
        ("docs.test", "deny"),
    ],
)
async def test_a_domain_rule_covers_the_host_and_its_subdomains(rule, url, effect):
    rules = ["+WebFetch(domain:docs.test)", "-web_fetch(secret.docs.test)"]
    rules += ["-web_fetch(domain:bücher.test)"]
    assert (await rule("web_fetch", {"url": url}, rules)).effect == effect


async def test_links_are_judged_by_where_they_lead_and_by_their_names(rule, folder):
    (folder / "src/out").symlink_to(folder.parent / "other")
    (folder / "notes").symlink_to(".env")
    (folder / "src/id.pem").symlink_to("app.py")
    assert (await rule("write", {"path": "src/out/y"}, ["+edit(src/out/**)"])).effect == "ask"
    assert (await rule("read", {"path": "notes"}, ["-read(.env)"])).effect == "deny"
    assert (await rule("read", {"path": "src/id.pem"}, ["-read(*.pem)"])).effect == "deny"


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": {"additional_directories": ["../other"]}},
        {"sandbox": {"writable": ["../other"]}},
    ],
)
async def test_a_folder_that_the_user_added_is_edited_like_the_project(rule, settings):
    call = {"path": "../other/y"}
    rulings = [await rule("write", call, (), mode, **settings) for mode in MODES]
    assert [r.effect for r in rulings] == ["ask", "allow", "deny", "allow"]
    assert [r.outside for r in rulings] == [True, True, False, True]
