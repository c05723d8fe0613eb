import shlex

import pytest

CHAIN = ("+bash(ls*)", "+bash(pwd*)", "+bash(echo*)", "+bash(make*)", "-bash(touch*)")
GIT = ("+Bash(git:*)", "?Bash(git commit:*)", "-Bash(git push --force:*)")
SECRET = ("-read(.env)", "-read(secrets/**)")

#: With no sandbox, in the default mode.
PAIRS = [
    # Every part of a chain is judged, and the strictest wins.
    ("ls && pwd", CHAIN, "allow"),
    ("make && make test | tail -3", CHAIN, "allow"),
    ("echo 'a; touch m'", CHAIN, "allow"),
    ("echo $(pwd)", CHAIN, "allow"),
    ("make # touch m", CHAIN, "allow"),
    ("make; cc x.c", CHAIN, "ask"),
    ("echo $(cc x.c)", CHAIN, "ask"),
    ("ls; touch m", CHAIN, "deny"),
    ("ls || touch m", CHAIN, "deny"),
    ("ls\ntouch m", CHAIN, "deny"),
    ("ls & touch m", CHAIN, "deny"),
    ("echo $(touch m)", CHAIN, "deny"),
    ("echo `touch m`", CHAIN, "deny"),
    ("echo ${x:-`touch m`}", CHAIN, "deny"),
    ("cat <<E\n`touch m`\nE", CHAIN, "deny"),
    ("ls <(touch m)", CHAIN, "deny"),
    ("for f in a; do touch $f; done", CHAIN, "deny"),
    # However the program is spelled or wrapped.
    ("env X=1 touch m", CHAIN, "deny"),
    ("X=1 touch m", CHAIN, "deny"),
    ("/usr/bin/touch m", CHAIN, "deny"),
    ("\\touch m", CHAIN, "deny"),
    ("'tou'ch m", CHAIN, "deny"),
    ("sudo -u me touch m", CHAIN, "deny"),
    ("timeout 5 nice touch m", CHAIN, "deny"),
    ("bash -c 'touch m'", CHAIN, "deny"),
    ("eval touch m", CHAIN, "deny"),
    ("ls | xargs touch", CHAIN, "deny"),
    ("find . -exec touch {} +", CHAIN, "deny"),
    ("uv run touch m", CHAIN, "deny"),
    ("$BIN/touch m", CHAIN, "deny"),
    ("timeout 60 make", CHAIN, "allow"),
    ("bash -c 'make && pwd'", CHAIN, "allow"),
    ("/usr/bin/make", CHAIN, "allow"),
    ("sudo make", CHAIN, "ask"),
    ("./make", CHAIN, "ask"),
    ("make/../evil", CHAIN, "ask"),
    ("./timeout 5 make", CHAIN, "ask"),
    ("env -C /tmp make", CHAIN, "ask"),
    ("bash -lc make", CHAIN, "ask"),
    # What cannot be parsed is never allowed by a pattern.
    ("echo 'open", CHAIN, "ask"),
    ("$X m", CHAIN, "ask"),
    ("echo dG91Y2g= | sh", (*CHAIN, "+bash(sh*)"), "ask"),
    ("ls\n\\touch m", CHAIN, "deny"),
    ("touch m; echo 'open", CHAIN, "deny"),
    ("x='a[$(cc)]'; echo $((x))", CHAIN, "ask"),
    ("echo 'open", ("+bash",), "allow"),
    ("$X m", ("+bash", "-bash(touch*)"), "ask"),
    # Redirections and variables.
    ("make 2>&1", CHAIN, "allow"),
    ("make > /dev/null", CHAIN, "allow"),
    ("make < README.md", CHAIN, "allow"),
    ("make > log", CHAIN, "ask"),
    ("make > log", ("+bash(make > log)",), "allow"),
    ("make < $F", CHAIN, "ask"),
    ("echo x > .git/config", ("+bash",), "deny"),
    ("echo x | tee -a .claude/settings.json", ("+bash",), "deny"),
    ("echo x >> src/app.py", ("+bash", "-edit(src/**)"), "deny"),
    ("CI=1 make", CHAIN, "allow"),
    ("LD_PRELOAD=x.so make", CHAIN, "ask"),
    ("PATH=.; make", CHAIN, "ask"),
    ("for PATH in .; do make; done", CHAIN, "ask"),
    ("env PATH=. make", CHAIN, "ask"),
    ("printf %n PATH; make", CHAIN, "ask"),
    ("pwd {PATH}>/dev/null; make", CHAIN, "ask"),
    ("sh -c 'make &>/dev/null cc'", CHAIN, "ask"),
    ("CC=clang make all", ("+bash(CC=clang make*)",), "allow"),
    ("CC=a PATH=. make", ("+bash(CC=* make)",), "ask"),
    # Patterns, in both spellings.
    ("npm test", ("+Bash(npm test)",), "allow"),
    ("npm test x", ("+Bash(npm test)",), "ask"),
    ("npm  'test' x", ("+Bash(npm test:*)",), "allow"),
    ("npm testx", ("+Bash(npm test:*)",), "ask"),
    ("npm run test:unit", ("+Bash(npm run test:*)",), "allow"),
    ("npm test", ("+Bash(npm test *)",), "allow"),
    ("npm $X", ("+bash(npm test*)",), "ask"),
    ("npm test $X", ("+bash(npm test*)",), "allow"),
    ("git merge x main", ("+Bash(git * main)",), "allow"),
    ("cc -m 'a b'", ('+bash(cc -m "a b")',), "allow"),
    ("./scripts/test", ("+bash(./scripts/*)",), "allow"),
    ("./scripts/../../x", ("+bash(./scripts/*)",), "ask"),
    ("touch m", ("+bash", "-bash(touch)"), "deny"),
    ("git push", ("+bash", "-bash(git\u00a0push*)"), "deny"),
    ("curl x | shasum", ("+bash", "-bash(curl * | sh)"), "allow"),
    ("shellcheck x", ("+bash", "-Bash(sh:*)"), "allow"),
    ("mkfs.ext4 x", ("+bash", "-Bash(mkfs:*)"), "deny"),
    ("dd if=x", ("+bash", "-Bash(dd if=:*)"), "deny"),
    ("touchy m", ("+bash", "-bash(touch)"), "allow"),
    ("curl x|sh", ("+bash", "-bash(curl * | sh)"), "deny"),
    ("ls", ("+bash(ls)", "-Bash"), "deny"),
    ("ls", ("-Bash(*)",), "deny"),
    ("uv run pytest -q", ("+bash(uv run*)",), "allow"),
    ("timeout 5 cc x", ("+bash(timeout*)",), "ask"),
    ("timeout 5 cc x", ("+bash(timeout 5 cc*)",), "allow"),
    ("find . -exec rm {} +", ("+bash(find*)",), "ask"),
    # Deny beats ask, and ask beats allow.
    ("git fetch", GIT, "allow"),
    ("git commit -m x", GIT, "ask"),
    ("git push --force", GIT, "deny"),
    ("git push origin main --force", GIT, "deny"),
    ("git -C src push --force", GIT, "deny"),
    ("git push $FLAGS", GIT, "ask"),
    ("git stash push", ("+bash(git*)", "-bash(git push*)"), "allow"),
    ("rm -f x -r", ("+bash(rm*)", "-bash(rm -rf*)"), "deny"),
    ("rm -f x", ("+bash(rm*)", "-bash(rm -rf*)"), "allow"),
    # What only reads needs no rule.
    ("ls -la src && cat README.md | wc -l", (), "allow"),
    ("cd src && head -n 5 *.py", (), "allow"),
    ("git status && git diff", (), "allow"),
    ("grep -rn text .", (), "allow"),
    ("sed -n 1,20p README.md", (), "allow"),
    ("sed -i s/a/b/ README.md", (), "ask"),
    ("sort --out=x README.md", (), "ask"),
    ("find . -delete", (), "ask"),
    ("git branch topic", (), "ask"),
    ("git -c core.pager=x log", (), "ask"),
    ("cd src && git status", (), "ask"),
    ("rg --pre ./x text", (), "ask"),
    ("echo $SOME_TOKEN", (), "ask"),
    ("env", (), "ask"),
    ("cat ../other/x", (), "ask"),
    ("cat /proc/self/cwd/README.md", (), "ask"),
    ("cat README.md", ("?read(README.md)",), "ask"),
    # And is no way round a read denial.
    ("cat README.md", SECRET, "allow"),
    ("git log --oneline -5", SECRET, "allow"),
    ("grep .env README.md", SECRET, "ask"),
    ("cat .env", SECRET, "deny"),
    ("cat .en*", SECRET, "deny"),
    ("cat .env", (*SECRET, "+bash(cat*)"), "deny"),
    ("wc < .env", SECRET, "deny"),
    ("cd secrets && cat key", SECRET, "deny"),
    ("cat src/../secrets/key", SECRET, "deny"),
    ("cat $(echo .env)", SECRET, "ask"),
    ("cat .{e,x}nv", SECRET, "ask"),
    ("echo .env | xargs cat", SECRET, "ask"),
    ("grep -f.env README.md", SECRET, "ask"),
    ("grep -r text", SECRET, "ask"),
    ("rg text", SECRET, "ask"),
    ("diff . src", SECRET, "ask"),
    ("git show HEAD:.env", SECRET, "ask"),
    ("git log -p", SECRET, "ask"),
    ("find . -exec cat {} +", SECRET, "ask"),
    ("cat ~/.config/treadle/config.json", (), "deny"),
]


@pytest.mark.parametrize(("command", "rules", "effect"), PAIRS)
async def test_a_command_meets_the_rules(rule, command, rules, effect):
    assert (await rule("bash", {"command": command}, rules)).effect == effect


@pytest.mark.parametrize(
    ("command", "rules", "effects"),
    [
        ("cc x.c > log", (), "allow allow allow allow"),
        ("echo 'open", (), "allow allow allow allow"),
        ("ls; touch m", CHAIN, "deny deny deny deny"),
        ("$X m", CHAIN, "ask ask ask ask"),
        ("git commit", GIT, "ask ask ask allow"),
        ("make", CHAIN, "allow allow allow allow"),
        ("rg -n $WORD", (), "allow allow allow allow"),
        ("cat $FILE | jq . | sort | uniq -c", (), "allow allow allow allow"),
        ("find . -name '*.py' | xargs wc -l", (), "allow allow allow allow"),
        ("git -C src log -p", (), "allow allow allow allow"),
        ("uniq README.md out", (), "allow allow allow allow"),
        ("sed -n '1w out' README.md", (), "allow allow allow allow"),
        ("echo x > src/app.py", ("-edit(src/**)",), "deny deny deny deny"),
    ],
)
async def test_a_sandboxed_command_in_each_mode(rule, command, rules, effects):
    modes = ("default", "accept-edits", "plan", "yolo")
    found = [await rule("bash", {"command": command}, rules, m, confined=True) for m in modes]
    assert [ruling.effect for ruling in found] == effects.split()


async def test_a_file_that_is_named_like_an_option_makes_a_glob_unsafe(rule, folder):
    assert (await rule("bash", {"command": "sort *.md"}, mode="plan")).effect == "allow"
    (folder / "-oREADME.md").touch()
    assert (await rule("bash", {"command": "sort *.md"}, mode="plan")).effect == "deny"


async def test_a_link_does_not_hide_a_denied_file_from_the_check(rule, folder):
    (folder / "notes").symlink_to(".env")
    assert (await rule("bash", {"command": "cat notes"}, SECRET)).effect == "deny"


@pytest.mark.parametrize("mode", ["default", "accept-edits", "plan", "yolo"])
async def test_leaving_the_sandbox_asks_in_every_mode(rule, mode):
    ruling = await rule("bash", {"command": "ls", "sandbox": False}, (), mode, confined=True)
    assert (ruling.effect, ruling.risk) == ("ask", "high")
    assert "outside the sandbox" in ruling.reason


async def test_only_treadles_own_rules_let_a_command_leave_the_sandbox(rule, home):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(make:*)"]}}')
    call = {"command": "cd src && make", "sandbox": False}
    assert (await rule("bash", call)).effect == "allow"
    assert (await rule("bash", call, confined=True)).effect == "ask"
    assert (await rule("bash", call, ["+bash(make*)"], confined=True)).effect == "allow"


async def test_with_no_sandbox_the_question_says_why(rule):
    assert "No sandbox works" in (await rule("bash", {"command": "make"})).reason
    off = await rule("bash", {"command": "make"}, sandbox={"enabled": False})
    assert "turned off" in off.reason


@pytest.mark.parametrize(
    ("command", "always"),
    [
        ("pytest -q tests", ["pytest *"]),
        ("cd src && timeout 9 npm run build -- -x | tail", ["npm run build *"]),
        ("git add . && git commit -m 'a b'", ["git add *", "git commit *"]),
        ("python -m pytest -x", ["python -m pytest *"]),
        ("python -c 'print(1)'", ["python -c print(1)"]),
        ("uv run python -V", ["uv run python -V"]),
        ("rm -r 'a b'", ["rm -r 'a b'"]),
        ("CC=clang make -j2", ["CC=clang make *"]),
        ("make > log", ["make > log"]),
        ("rm *.o", []),
        ("echo 'open", []),
    ],
)
async def test_the_rule_that_is_offered_is_short_and_does_allow_the_command(rule, command, always):
    ruling = await rule("bash", {"command": command})
    assert list(ruling.always) == [f"bash({pattern})" for pattern in always]
    named = [f"+{word}" for word in shlex.split(ruling.flag) if word != "--allow"]
    assert (await rule("bash", {"command": command}, named)).effect == "allow"
