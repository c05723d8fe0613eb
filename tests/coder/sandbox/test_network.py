"""The proxy and the ports. Every server is the test's own, and no name reaches a real resolver."""

import asyncio
import contextlib
import json
import os
import random
import re
import shutil
import socket
import urllib.request

import pytest

from tests.coder.sandbox.harness import MOUNTING, PYTHON, always, eventually, never, once
from tests.support import programs
from tests.support.command import git
from tests.support.sessions import write
from treadle.coder import addresses
from treadle.coder.config.loading import personal_path
from treadle.coder.config.rules import parse_rule
from treadle.coder.sandbox import process
from treadle.coder.sandbox.launcher import listening
from treadle.coder.sandbox.network import proxy
from treadle.coder.sandbox.network.sockets import Loopback
from treadle.coder.sandbox.network.upstream import Route
from treadle.coder.shell import Shell
from treadle.coder.web import Web
from treadle.errors import ConfigError
from treadle.headless import Unattended

BOTH = "curl -fsS https://site.test/page http://other.test/page"
GET = "curl -fsS http://site.test/page"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return asyncio.to_thread(lambda: opener.open(f"{url}/README.md").read())


async def serve(opened, port, host="127.0.0.1", **options):
    await opened.call(
        command=f"{PYTHON} -u -m http.server -b {host} {port}", background=True, **options
    )
    job = opened.session.get(Shell).jobs[-1]
    await eventually(lambda: "Serving" in job.tail())
    return job


@pytest.mark.parametrize("kind", MOUNTING)
async def test_one_answer_covers_a_command_and_no_other(bench, kind, internet, resolver):
    opened = await bench(kind)
    opened.user.answer = once
    assert await opened.ok(BOTH) == "from site.testfrom other.test"
    [question] = opened.user.asked
    assert (question.action, question.payload["host"]) == ("network", "site.test")
    opened.user.answer = never
    internet.seen.clear()
    resolver.asked.clear()
    refused = await opened.fails(GET)
    assert "--allow 'network(site.test)'" in refused.notes[0]
    assert not internet.seen and not resolver.asked


@pytest.mark.parametrize("saved", [True, False])
async def test_the_hosts_that_were_used_are_kept(bench, internet, project, saved):
    opened = await bench("bubblewrap")
    opened.user.answer = always if saved else lambda request: request.approve(for_session=True)
    await opened.ok(BOTH)
    opened.user.answer = never
    await opened.ok(BOTH)
    await opened.fails("curl -fsS https://npm.test/")
    assert len(opened.user.asked) == 2 and personal_path(project).exists() == saved
    if saved:
        rules = json.loads(personal_path(project).read_text())["permissions"]["allow"]
        assert rules == ["network(site.test)", "network(other.test)"]


async def test_with_nobody_to_ask_both_are_told_the_flag(bench, internet):
    opened = await bench("bubblewrap")
    opened.user.answer = Unattended().review
    assert "--allow 'network(site.test)'" in (await opened.call(command=GET)).output
    assert "--allow 'network(site.test)'" in opened.warnings[0] and not internet.seen


async def test_a_question_stops_the_commands_clock(bench, internet, project):
    async def slowly(request):
        await asyncio.sleep(3)
        return request.approve()

    opened = await bench("bubblewrap")
    await opened.ok("true")
    opened.user.answer = slowly
    assert not (await opened.run(GET, timeout=2.9)).timed_out


async def test_stopping_a_command_takes_back_its_question(bench, internet):
    opened = await bench("bubblewrap")
    pending = asyncio.get_running_loop().create_future()
    opened.user.answer = lambda request: pending
    running = asyncio.create_task(opened.run(GET))
    await eventually(lambda: opened.user.asked)
    running.cancel()
    await eventually(pending.cancelled)


@pytest.mark.parametrize(
    ("settings", "reaches", "questions"),
    [
        ({"permissions": {"allow": ["network(site.test)"]}}, True, 0),
        ({"permissions": {"allow": ["network(site.test:443)"]}}, False, 1),
        ({"permissions": {"allow": ["network(*.test)"]}}, False, 1),  # it may be private
        ({"permissions": {"allow": ["network(site.test)"], "deny": ["network(*.test)"]}}, False, 0),
        (
            {"permissions": {"allow": ["network(site.test)"]}, "sandbox": {"network": False}},
            False,
            0,
        ),
        ({"permissions": {"deny": ["network(site.test)"]}, "sandbox": {"network": True}}, False, 0),
        ({"permissions": {"deny": ["network(other.test)"]}, "sandbox": {"network": True}}, True, 0),
        (
            {"permissions": {"deny": ["network(site.test)"]}, "sandbox": {"unconfined": True}},
            False,
            0,
        ),
    ],
)
async def test_rules_and_settings(bench, internet, settings, reaches, questions):
    opened = await bench("bubblewrap", **settings)
    opened.user.answer = never
    assert ((await opened.run(GET)).exit_code == 0) == reaches == bool(internet.seen)
    assert len(opened.user.asked) == questions


async def test_addresses_are_judged_as_for_web_fetch(bench, internet, resolver, monkeypatch):
    monkeypatch.delenv("http_proxy")
    monkeypatch.delenv("https_proxy")
    resolver.known = {"site.test": ["127.0.0.1"]}
    get = f"curl -fsS http://site.test:{internet.server_port}/page"
    opened = await bench("bubblewrap", permissions={"allow": ["network"]})
    opened.user.answer = never
    await opened.fails(get)
    assert "private address 127.0.0.1" in opened.user.asked[0].summary and not internet.seen
    await opened.session.command("permissions", "allow network(site.test)")
    socks = get.replace("curl", "curl -x socks5h://${https_proxy#http://}")
    assert await opened.ok(get) == await opened.ok(socks) == "from site.test"
    await opened.session.command("permissions", f"deny network(127.0.0.1:{internet.server_port})")
    assert "forbidden by" in (await opened.fails(socks)).notes[0]
    monkeypatch.setattr(addresses, "_METADATA", ("127.0.0.1",))
    assert "No rule opens that" in (await opened.fails(get)).notes[0]


@pytest.mark.parametrize(("address", "questions"), [("198.18.0.5", 1), ("10.0.0.5", 2)])
async def test_an_answer_covers_a_stand_in_address_but_no_private_one(
    bench, internet, resolver, address, questions
):
    resolver.known = {"other.test": [address]}  # the test's proxy is what gets connected to
    opened = await bench("bubblewrap")
    opened.user.answer = once
    await opened.ok(BOTH)
    assert len(opened.user.asked) == questions
    assert "198.18.0.0/15 or a documentation range" in opened.user.asked[0].summary


async def test_a_broad_rule_opens_no_stand_in_address_but_one_answer_opens_all(
    bench, internet, resolver
):
    resolver.known = {"site.test": ["203.0.113.5"], "other.test": ["203.0.113.6"]}
    opened = await bench("bubblewrap", permissions={"allow": ["network"]})
    await opened.fails(BOTH)
    assert not internet.seen
    opened.user.asked.clear()
    opened.user.answer = once
    await opened.ok(BOTH)
    assert len(opened.user.asked) == 1


async def test_always_for_public_hosts_does_not_save_a_private_one(bench, internet, resolver):
    resolver.known = {"other.test": ["10.0.0.5"]}
    opened = await bench("bubblewrap")
    opened.user.answer = lambda request: request.approve(always=request.risk != "high")
    await opened.ok(BOTH)
    await opened.ok(BOTH)
    assert [q.payload["host"] for q in opened.user.asked] == ["site.test", *["other.test"] * 2]


async def test_the_users_proxy_gets_its_password_and_the_command_does_not(
    bench, internet, monkeypatch
):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{internet.server_port}")
    opened = await bench("bubblewrap")
    opened.user.answer = once
    assert "p%40ss" not in await opened.ok(f"{BOTH}; env")
    signed = {host for host, password in internet.seen if password == "Basic bWU6cEBzcw=="}
    assert signed == {"site.test:443", "other.test"}


async def test_a_second_request_on_a_connection_reaches_no_other_host(bench, internet, project):
    requests = "".join(
        f"GET http://{h}.test/page HTTP/1.1\r\nHost: other.test\r\n\r\n" for h in ("site", "other")
    )
    (project / "requests").write_text(requests, newline="")
    opened = await bench("bubblewrap", permissions={"allow": ["network(site.test)"]})
    send = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; cat requests >&3; cat <&3"
    assert "from site.test" in (await opened.run(send)).output
    assert [host for host, _ in internet.seen] == ["site.test"]


@pytest.mark.parametrize("kind", MOUNTING)
async def test_a_port_of_the_users_is_closed_until_it_is_allowed(bench, kind, internet):
    port = internet.server_port
    opened = await bench(kind, permissions={"allow": ["network"]})
    opened.user.answer = never
    refused = await opened.fails(f"curl -fsS localhost:{port}/page")
    assert f"network(localhost:{port})" in refused.notes[0]
    await opened.fails(f"curl -fsS http://localhost:{port}/page")
    assert len(opened.user.asked) == 1 and not internet.seen
    opened.user.answer = lambda request: request.approve(for_session=True)
    await opened.ok(f"curl -fsS http://localhost:{port}/page")
    assert await opened.ok(f"curl -fsS 127.0.0.1:{port}/page") == "from 127.0.0.1"


@pytest.mark.parametrize(
    ("kind", "sandbox"), [*((k, True) for k in MOUNTING), ("bubblewrap", False)]
)
async def test_the_user_and_the_agent_both_reach_a_jobs_server(bench, kind, sandbox):
    opened = await bench(kind)
    opened.user.answer = once
    job = await serve(opened, port := free_port(), sandbox=sandbox)
    url = f"http://localhost:{port}"
    assert await eventually(lambda: job.addresses) == [url]
    assert await fetch(url) == b"# Demo\n"
    assert await opened.ok(f"curl -fsS localhost:{port}/README.md") == "# Demo"
    await job.stop()
    await eventually(lambda: not job.addresses)
    with pytest.raises(OSError):
        await fetch(url)


async def test_a_remote_on_the_users_loopback_asks(bench, internet, project):
    git(project, "clone", "-q", "--bare", ".", str(internet.folder / "git.test/a.git"))
    git(project, "remote", "add", "origin", f"http://127.0.0.1:{internet.server_port}/a.git")
    opened = await bench("bubblewrap")
    opened.user.answer = once
    assert not (await opened.call(command="git push -q origin main:new")).is_error
    assert [question.action for question in opened.user.asked] == ["network"]


async def test_a_port_in_use_is_never_displaced(bench, internet):
    opened = await bench("bubblewrap")
    job = await serve(opened, internet.server_port, "0.0.0.0")
    [url] = await eventually(lambda: job.addresses)
    assert not url.endswith(f":{internet.server_port}") and await fetch(url) == b"# Demo\n"
    assert not internet.seen


async def test_publishing_can_be_turned_off_and_on(bench):
    opened = await bench("bubblewrap", sandbox={"publish_ports": False})
    job = await serve(opened, port := free_port())
    await opened.ok(f"curl -fsS localhost:{port}")
    assert not await job._started.find_addresses()
    await opened.session.command("sandbox", "ports on")
    await eventually(lambda: job.addresses)


async def test_a_job_is_still_reached_after_the_sandbox_is_widened(bench, home):
    (home / "more").mkdir()
    opened = await bench("landlock")
    job = await serve(opened, port := free_port())
    await eventually(lambda: job.addresses)
    await opened.session.command("add-dir", "~/more")
    await opened.ok(f"curl -fsS localhost:{port}/README.md -o ~/more/copy")
    assert job.state == "running" and (home / "more/copy").read_text() == "# Demo\n"


async def test_descriptors_can_be_confirmed_as_on_macos(bench, monkeypatch):
    monkeypatch.setattr(process, "CONFIRM_DESCRIPTORS", True)
    opened = await bench("bubblewrap")
    assert [await opened.ok(f"echo {n}") for n in range(3)] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("https://Example.COM/", "example.com"),
        ("domain:*.bücher.test", "*.xn--bcher-kva.test"),
        ("127.0.0.1:5432", "localhost:5432"),
        ("[::1]:80", "localhost:80"),
        ("fd00::0001", "[fd00::1]"),
        ("localhost:*", "localhost"),
        ("a.test/path", None),
        ("a.test:99999", None),
        ("10.0.0.0/8", None),
        ("5432", None),
    ],
)
def test_how_a_rule_is_read(written, pattern):
    if pattern:
        assert parse_rule(f"network({written})", "deny", "").pattern == pattern
    else:
        with pytest.raises(ConfigError, match="must name a host"):
            parse_rule(f"network({written})", "deny", "")


async def test_a_socks_proxy_of_the_users_is_chained_to(bench, internet, monkeypatch):
    """And the command never sees its URL, at which some Python clients fail to start."""

    async def to_the_internet(host, port, tunnel):
        asked.append((host, port))
        return Route(await Loopback().connect(internet.server_port))

    asked = []
    socks = await Loopback().listen(0, lambda client: proxy.serve(client, to_the_internet))
    monkeypatch.delenv("http_proxy")
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{socks.port}")
    opened = await bench("bubblewrap", permissions={"allow": ["network(site.test)"]})
    with contextlib.closing(socks):
        assert await opened.ok(f"{GET}; env | grep -c '=socks'; true") == "from site.test0"
    assert asked == [("site.test", 80)]


async def test_fetching_from_localhost_asks_once(bench, internet):
    opened = await bench("bubblewrap", options={"mode": "default"})
    opened.user.answer = once
    opened.session.get(Web).resolver = lambda host: asyncio.sleep(0, ["127.0.0.1"])
    result = await opened.call("web_fetch", url=f"http://localhost:{internet.server_port}/page")
    [question] = opened.user.asked
    assert "private address" in question.summary and internet.seen and result.outcome != "denied"


@pytest.mark.live
async def test_gradle_resolves_a_dependency(bench, internet, project, monkeypatch):
    name = "<groupId>g</groupId><artifactId>a</artifactId><version>1</version>"
    write(internet.folder / "site.test/g/a/1/a-1.pom", f"<project>{name}</project>")
    write(internet.folder / "site.test/g/a/1/a-1.jar", "jar")
    write(project / "settings.gradle", "")
    write(
        project / "build.gradle",
        "repositories { maven { url = 'http://site.test'; allowInsecureProtocol = true } }\n"
        "configurations { needed }\ndependencies { needed 'g:a:1' }\n"
        "tasks.register('get', Copy) { from configurations.needed; into 'libs' }\n",
    )
    if not shutil.which("gradle"):
        monkeypatch.setenv("PATH", f"{programs.conda('gradle')}:{os.environ['PATH']}")
    opened = await bench("bubblewrap")
    opened.user.answer = once
    await opened.ok("gradle -q get", timeout=None)
    assert (project / "libs/a-1.jar").read_text() == "jar" and len(opened.user.asked) == 1


async def test_a_garbled_request_is_answered_or_dropped_and_names_only_a_plain_host():
    async def refuse(host, port, tunnel):
        assert re.fullmatch(r"[a-z0-9_.:-]+", host) and 0 <= port < 65536
        raise proxy.RefusedError("No.")

    async def serve(client):
        try:
            await proxy.serve(client, refuse)
        except EOFError:
            pass
        except Exception as error:
            faults.append(error)

    faults = []
    chance = random.Random(15)
    samples = [
        b"GET http://a.test:80/x HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"CONNECT [fd00::1]:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"\x05\x01\x00\x05\x01\x00\x03\x06a.test\x00\x50",
    ]
    with contextlib.closing(await Loopback().listen(0, serve)) as listener:
        for _ in range(150):
            request = bytearray(chance.choice(samples))
            request[chance.randrange(len(request))] = chance.choice(b"\0\xff\n @%:[]\\/9")
            reader, writer = await Loopback().connect(listener.port)
            with contextlib.closing(writer):
                writer.write(request)
                writer.write_eof()
                await reader.read()
    assert not faults


def test_both_ways_to_list_servers_find_one():
    with socket.create_server(("127.0.0.1", 0)) as server:
        row = (os.fstat(server.fileno()).st_ino, bytes([127, 0, 0, 1]), server.getsockname()[1])
        assert row in listening._read_table("tcp")
        with contextlib.suppress(OSError):  # some kernels lack the quick way
            assert row in listening._ask_the_kernel(socket.AF_INET)
