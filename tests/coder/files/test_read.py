import base64
import io
import os
import random
import struct
import tracemalloc
import zlib

import PIL.Image
import pytest

from treadle.coder.files import Files, reading
from treadle.tools import ToolError


def png(width=1, height=1):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(2)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def picture(kind, size=(1, 1), noise=False, **options):
    image = PIL.Image.new("RGB", size, "red")
    if noise:
        image.frombytes(random.Random(1).randbytes(size[0] * size[1] * 3))
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


IMAGES = {kind: picture(kind) for kind in ("png", "gif", "webp", "jpeg")}
TEXTS = [
    *[
        ("naïve 東京 😀 and more", f"utf-{form}")
        for form in ["8", "8-sig", "16", "32", "16-le", "16-be", "32-be"]
    ],
    ("Änderung: grün, Größe", "latin-1"),
    ("Ação não é possível", "latin-1"),
    ("it\u2019s “quoted” \u2013 5 €", "cp1252"),
    ("設定ファイルを読み込みます", "cp932"),
    ("設定ファイルを読み込みます", "euc_jp"),
    ("读取配置文件并返回结果", "gbk"),
    ("讀取設定檔案並傳回結果", "big5"),
    ("설정 파일을 읽습니다", "euc_kr"),
    ("Чтение файла настроек", "cp1251"),
    ("Чтение файла настроек", "koi8-r"),
    ("coding: iso-8859-2, Łódź", "iso-8859-2"),
]


@pytest.mark.parametrize(("text", "encoding"), TEXTS)
async def test_text_is_read_and_edited_in_its_own_encoding(agent, text, encoding):
    content = f"# {text}\r\nsize = 3\r\n"
    path = agent.put("f", content.encode(encoding))
    assert (await agent.ok("read", path="f")).startswith(f"1|# {text}\n2|size = 3")
    await agent.ok("edit", path="f", old_string="size = 3", new_string=f"size = 4 # {text}")
    assert path.read_bytes() == f"# {text}\r\nsize = 4 # {text}\r\n".encode(encoding)
    await agent.ok("write", path="f", content=f"# {text}\nnew\n")
    assert path.read_bytes() == f"# {text}\r\nnew\r\n".encode(encoding)


async def test_a_stray_byte_does_not_garble_the_utf8_around_it(agent):
    agent.put("f", "café 東京\n".encode() + b"gr\xfcn\n")
    assert (await agent.ok("read", path="f")).startswith("1|café 東京\n2|gr\ufffdn\n[")


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ("a\u2028b\x0cc\x85\nd", "1|a\u2028b\x0cc\x85\n2|d"),
        ("a\rb\r", "1|a\n2|b"),
        ("a\rb\nc\r\n", "1|a\rb\n2|c"),
        ("all:\n\techo hi\n", "1|all:\n2|\techo hi"),
        ("\n", "1|"),
        ("", "[The file is empty.]"),
        ("GIF89a is a format\n", "1|GIF89a is a format"),
    ],
)
async def test_only_real_line_endings_number_lines(agent, content, shown):
    agent.put("f", content)
    assert await agent.ok("read", path="f") == shown


async def test_a_page_says_how_to_continue(agent):
    agent.put("f", "".join(f"{n}\n" for n in range(1, 2502)))
    assert (await agent.ok("read", path="f")).endswith("of 2501. Continue with offset=2001.]")
    assert await agent.ok("read", path="f", offset=2500, limit=2) == "2500|2500\n2501|2501"
    assert "last line is 2501" in await agent.fails("read", path="f", offset=2502)
    assert "negative" in await agent.fails("read", path="f", offset=-1)


async def test_a_page_is_capped_by_bytes(agent):
    agent.put("f", ("東" * 500 + "\n") * 500)
    text = await agent.ok("read", path="f")
    assert len(text.encode()) < 62_000
    assert text.endswith("Continue with offset=41.]")


async def test_a_huge_line_is_cut_and_can_be_continued(agent):
    agent.put("app.min.js", "q" * 200_000 + "NEEDLE" + "q" * 200_000)
    text = await agent.ok("read", path="app.min.js")
    assert len(text) < 2200
    assert "offset=1, limit=1, column=2001" in text
    assert (await agent.ok("read", path="app.min.js", column=200_001)).startswith("1|NEEDLEq")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_streamed_file_gives_the_same_lines_as_a_loaded_one(agent, monkeypatch, encoding):
    rng = random.Random(1)
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 64)
    for _ in range(40):
        lines = ["".join(rng.choices("ab 東😀", k=rng.choice([0, 3, 70]))) for _ in range(30)]
        text = "plain start\n" * 9 + "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)
        agent.put("f", (text + rng.choice(["", "end"])).encode(encoding))
        page = {"offset": rng.randint(1, 39), "limit": 9, "column": rng.choice([0, 2, 66])}
        results = []
        for size in (2**20, 0):
            monkeypatch.setattr(reading, "MAX_FILE_BYTES", size)
            results.append((await agent.ok("read", path="f", **page)).split("\n[")[0])
        assert results[0] == results[1]


async def test_a_gigabyte_is_read_in_little_memory_and_never_changed(agent, monkeypatch):
    monkeypatch.setattr(reading, "MAX_SEEK_SECONDS", float("inf"))  # the next test has that limit
    with agent.put("big.log").open("wb") as file:
        file.write(b"line\n" * 10_000)
        file.seek(2**30)  # a hole: one line of NULs that takes no disk
        file.write(b"\nlast\n")
    tracemalloc.start()
    try:
        assert (await agent.ok("read", path="big.log", limit=1)).startswith("1|line\n[Lines 1-1;")
        assert await agent.ok("read", path="big.log", offset=10_002) == "10002|last"
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()
    assert "over 16 MiB" in await agent.fails("write", path="big.log", content="")


async def test_seeking_in_a_stream_has_a_time_limit(agent, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 0)
    monkeypatch.setattr(reading, "MAX_SEEK_SECONDS", -1)
    agent.put("f", "a\nb\n")
    assert "not reached" in await agent.fails("read", path="f", offset=2)


@pytest.mark.parametrize("kind", IMAGES)
async def test_images_are_known_by_content_and_refused_when_cut_off(agent, kind):
    data = IMAGES[kind]
    agent.put("picture.dat", data)
    output = await agent("read", path="picture.dat")
    assert output.text == f"{kind.upper()} image, 1x1"
    assert [(i.media_type, base64.b64decode(i.data)) for i in output.images] == [
        (f"image/{kind}", data)
    ]
    for length in range(len(data)):
        agent.put("cut.png", data[:length])
        assert "cut.png is" in await agent.fails("read", path="cut.png")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"<h1>gone</h1>", "starts with b'<h1>gone"),
        (b"", "is empty"),
        (png().replace(b"IDATx", b"IDATy"), "damaged"),
        (png(20_000, 20_000), "150,000,000 pixels"),
    ],
)
async def test_a_bad_image_is_an_error_and_never_enters_the_history(agent, content, reason):
    agent.put("logo.png", content)
    output = await agent("read", path="logo.png")
    assert (output.is_error, output.images) == (True, ())
    assert reason in output.text


@pytest.mark.parametrize("content", [b"\x7fELF\2\1\1" + bytes(99), random.Random(0).randbytes(200)])
async def test_a_binary_file_is_neither_shown_nor_overwritten(agent, content):
    agent.put("f", content)
    assert "binary" in await agent.fails("read", path="f")
    assert "binary" in await agent.fails("write", path="f", content="x")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read", {}),
        ("write", {"content": "x"}),
        ("edit", {"old_string": "a", "new_string": "b"}),
    ],
)
async def test_what_is_not_a_file_is_refused_without_waiting(agent, tool, arguments):
    os.mkfifo(agent.root / "pipe")
    (agent.root / "folder").mkdir()
    (agent.root / "loop").symlink_to("loop")
    agent.put("file")
    reasons = {
        "pipe": "a pipe",
        "folder": "a directory",
        "loop": "symbolic links",
        "file/x": "Not a directory",
        "n" * 300: "too long",
        "a\0b": "cannot be a file's name",
    }
    for path, reason in reasons.items():
        if (tool, reason) != ("read", "a directory"):  # which it lists
            assert reason in await agent.fails(tool, path=path, **arguments)


async def test_a_device_is_not_read(agent):
    assert "a device" in await agent.fails("read", path="/dev/zero")


@pytest.mark.parametrize(
    ("real", "asked"),
    [
        ("src/config.py", "src/confg.py"),
        ("src/config.py", "srcs/config.py"),
        ("app.tsx", "app.ts"),
        ("Shot 1\u202fPM.txt", "Shot 1 PM.txt"),
    ],
)
async def test_a_missing_file_suggests_near_names(agent, real, asked):
    agent.put(real)
    assert f"Did you mean {real}?" in await agent.fails("read", path=asked)


async def test_denied_files_are_not_read_even_through_a_link(agent):
    (agent.root / "innocent").symlink_to(agent.put("key.secret", "hunter2"))
    assert "may not be read" in await agent.fails("read", path="innocent")
    with pytest.raises(ToolError, match="may not be read"):
        await agent.session.get(Files).attach("innocent", agent.session.workspace)


async def test_a_mention_attaches_text_an_image_or_a_listing_and_counts_as_a_read(agent):
    files, workspace = agent.session.get(Files), agent.session.workspace
    agent.put("docs/a.txt", "one\n")
    agent.put("p.png", png())
    assert (await files.attach("docs/a.txt", workspace))[0].text.endswith("docs/a.txt:\n1|one")
    assert (await files.attach("p.png", workspace))[1].media_type == "image/png"
    assert (await files.attach("docs", workspace))[0].text.endswith("docs:\ndocs/a.txt")
    agent.ctx.conversation = agent.session.conversation
    await agent.ok("edit", path="docs/a.txt", old_string="one", new_string="two")


@pytest.mark.parametrize(
    ("kind", "size", "noise", "sent_as", "scaled"),
    [
        ("png", (8001, 40), False, "PNG", (2000, 10)),
        ("png", (1300, 1100), True, "JPEG", (1300, 1100)),
        ("jpeg", (1000, 4000), False, "JPEG", (500, 2000)),
    ],
)
async def test_a_large_image_is_scaled_to_fit(agent, kind, size, noise, sent_as, scaled):
    agent.put("shot", picture(kind, size, noise))
    output = await agent("read", path="shot")
    data = base64.b64decode(output.images[0].data)
    sent = PIL.Image.open(io.BytesIO(data))
    assert (sent.format, sent.size) == (sent_as, scaled) and len(data) < 3_750_000
    assert output.images[0].media_type == f"image/{sent_as.lower()}"
    assert ("scaled to" in output.text) == (scaled != size)


@pytest.mark.parametrize(("kind", "mode", "shade"), [("tiff", "I;16", 0x8000), ("bmp", "L", 128)])
async def test_other_kinds_of_image_are_converted_and_keep_their_shades(agent, kind, mode, shade):
    PIL.Image.new(mode, (4, 4), shade).save(agent.root / f"scan.{kind}")
    [image] = (await agent("read", path=f"scan.{kind}")).images
    assert image.media_type == "image/png"
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).getpixel((0, 0)) == (128,) * 3
