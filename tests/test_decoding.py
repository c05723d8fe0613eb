import pytest

from treadle.decoding import decode_exactly, decode_loosely
from treadle.errors import ConfigError

TEXT = "{naïve €}\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_both_read_what_editors_save(encoding):
    data = TEXT.encode(encoding)
    assert decode_loosely(data) == TEXT
    assert decode_exactly(data, "file", legacy=True) == (TEXT, encoding)


def test_a_stray_byte_is_mended_in_prose_and_named_in_data():
    data = "é\n".encode() + b"\x93"
    assert decode_loosely(data) == "é\n“"
    with pytest.raises(ConfigError, match="file, line 2: this is not UTF-8"):
        decode_exactly(data, "file")
