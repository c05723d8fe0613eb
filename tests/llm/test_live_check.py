"""`treadle doctor --live`, against every simulated vendor and against faults planted in them."""

import asyncio
import base64
import io
import json
import re

import PIL.Image
import pytest

from tests.llm import replies
from tests.llm.loopback import KEY, Answer, failure
from tests.llm.strict import need
from tests.llm.vendors import ROUTES, Turn
from treadle.llm import live_check
from treadle.llm.live_check import LiveCheck

CHECKS = ["streaming", "parallel calls", "image", "reasoning replay", "cache hit", "long write"]


def able_model(request):
    """It does as each check asks, from nothing but what reached it."""
    sent = request.content.decode()
    if results := re.findall(r'"(\d{6})"', sent):
        return Turn(" and ".join(results))
    if image := re.search(r"iVBOR[\w+/=]+", sent):
        picture = PIL.Image.open(io.BytesIO(base64.b64decode(image[0])))
        return Turn(" ".join(colour_name(picture.getpixel((x, 30))) for x in (10, 100)))
    if "Look up Oslo and Lima" in sent:
        return Turn(calls=[("look_up", {"city": city}) for city in ("Oslo", "Lima")])
    if "nearest the equator" in sent:
        return Turn(calls=[("look_up", {"city": "Nairobi"})], thinking="Kenya is on it.")
    if last := re.search(r"numbers from 1 to (\d+)", sent):
        lines = "\n".join(map(str, range(1, int(last[1]) + 1)))
        return Turn(calls=[("write", {"content": lines})])
    return Turn("one two three four")


def colour_name(pixel):
    red, green, blue = (part > 127 for part in pixel)
    return "blue" if blue else "yellow" if red and green else "red" if red else "green"


async def findings(simulated):
    check = LiveCheck(simulated.spec, simulated.providers)
    return {finding.name: finding async for finding in check.run()}


@pytest.mark.parametrize("name", ROUTES)
async def test_every_route_passes_with_no_request_rejected(name, vendor, monkeypatch):
    monkeypatch.setattr(live_check, "HELD_BACK_SECONDS", 600)  # a slow machine is not a proxy
    simulated = vendor(name, able_model)
    found = await findings(simulated)
    assert [(f.name, f.outcome, f.notices) for f in found.values()] == [
        (check, "pass", ()) for check in CHECKS
    ], found
    assert simulated.rejections == []


def changing(change):
    """A fault in what the model is seen to say."""

    def plant(simulated, server):
        simulated.model = lambda request: change(able_model(request), request.content)

    return plant


def refusing(fragment):
    return changing(lambda turn, sent: need(fragment not in sent, "No.") or turn)


def streaming(change):
    """A fault in a gateway, which alters the pieces of the reply to the first check."""

    def plant(simulated, server):
        async def answer(request):
            pieces = simulated(request)
            return await change(pieces) if b"Count from" in request.content else pieces

        server.play(answer)

    return plant


async def as_one_document(pieces):
    message = {"content": [{"type": "text", "text": "one two"}], "stop_reason": "end_turn"}
    usage = {"input_tokens": 9, "output_tokens": 2}
    return Answer([json.dumps({"type": "message", "usage": usage, **message}).encode()])


async def held_back(pieces):
    await asyncio.sleep(live_check.HELD_BACK_SECONDS * 1.5)
    return [b"".join(pieces)]


async def uncounted(pieces):
    return replies.anthropic("one two", usage=(0, 0, 0, 0))


def without_a_line(turn, sent):
    for _, arguments in turn.calls:
        arguments |= {name: text.replace("\n700\n", "\n") for name, text in arguments.items()}
    return turn


FAULTS = {
    "does not stream": (streaming(as_one_document), "streaming", "one piece"),
    "holds the stream back": (streaming(held_back), "streaming", "holds it back"),
    "counts no tokens": (streaming(uncounted), "streaming", "no token counts"),
    "drops the second call": (
        changing(lambda turn, sent: Turn(turn.text, turn.calls[:1], turn.thinking)),
        "parallel calls",
        "two cities",
    ),
    "drops the second result": (
        changing(lambda turn, sent: Turn(turn.text[:6]) if " and " in turn.text else turn),
        "parallel calls",
        "lacks one of the results",
    ),
    "ignores images": (
        changing(lambda turn, sent: Turn("I see none.") if b"iVBOR" in sent else turn),
        "image",
        "no colours",
    ),
    "refuses images": (refusing(b"iVBOR"), "image", "refused the image"),
    "refuses replayed reasoning": (
        refusing(b"Kenya is on it"),
        "reasoning replay",
        "own reasoning",
    ),
    "does not cache": (
        lambda simulated, server: setattr(simulated, "caches", False),
        "cache hit",
        "only 0 of",
    ),
    "cuts replies at 2,048 tokens": (
        lambda simulated, server: setattr(simulated, "limit", 2048),
        "long write",
        "cut off after 2,048 tokens",
    ),
    "loses a piece of a long call": (changing(without_a_line), "long write", "1,199 of 1,200"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_each_planted_fault_fails_its_own_check_and_no_other(
    fault, vendor, server, monkeypatch
):
    plant, check, words = FAULTS[fault]
    if check != "streaming":
        monkeypatch.setattr(live_check, "HELD_BACK_SECONDS", 600)
    simulated = vendor("anthropic", able_model)
    plant(simulated, server)
    found = await findings(simulated)
    assert [name for name in CHECKS if found[name].outcome != "pass"] == [check]
    assert found[check].outcome == "FAIL" and words in found[check].detail


def test_the_command_states_the_cost_first_and_prints_only_the_report(vendor, treadle):
    vendor("openai", able_model)
    run = treadle("doctor", "--live", "--model", "gpt-6.2-sol")
    assert run.returncode == 0, run.stdout + run.stderr
    stated = float(re.search(r"openai/gpt-6.2-sol: about .* \$(0\.\d\d)", run.stderr)[1])
    spent = float(re.search(r"Used .* \$(0\.\d+)", run.stdout)[1])
    assert 0 < spent <= stated <= 0.10 and run.stdout.count("\npass  ") == 6


def test_a_failure_is_reported_once_with_nothing_private_in_it(vendor, treadle, server):
    vendor("azure")
    who = "arn:aws:sts::123456789012:assumed-role/Dev/ann, org-Ab12, ann@corp.example"
    server.play(failure(403, f"{KEY} of {who} may not use projects/secret-plan at {server.url}"))
    run = treadle("doctor", "--live", "--model", "azure/gpt-6.2-sol")
    assert run.returncode == 1 and run.stdout.count("FAIL") == 1 and len(server.requests) == 1
    for private in (KEY, "123456789012", "ann", "Ab12", "secret-plan", "127.0.0.1"):
        assert private not in run.stdout
