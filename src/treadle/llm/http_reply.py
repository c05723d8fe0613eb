"""Reading one HTTP/1.1 reply as its bytes arrive. llhttp, through httptools, does the parsing."""

import httptools

MAX_HEAD_BYTES = 100 * 2**10


class TransportError(Exception):
    """A connection failed, or what came over it is not HTTP."""


class ReplyParser:
    """Give it the head, then `feed` it the rest. The `on_` methods are the parser's callbacks."""

    def __init__(self, head: bytes) -> None:
        self.reason = b""
        self.headers: dict[bytes, bytes] = {}  #: by their names in lower case
        self.body: list[bytes] = []  #: what has arrived, until the reader takes it
        self.complete = False
        self.reusable = False  #: it is complete, and another may follow on its connection
        self.on_body = self.body.append
        self._in_head = True
        self._bytes_without_body = 0
        self._parser = httptools.HttpResponseParser(self)
        # These guard servers and proxies against smuggled requests. A client has none to fear.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        if head.lower().count(b"content-length") > 1:  # some gateways repeat the line
            head = b"".join(dict.fromkeys(head.splitlines(keepends=True)))
        self.feed(head)
        self.status = self._parser.get_status_code()
        coding = self.headers.get(b"transfer-encoding", b"chunked")
        if coding.lower() != b"chunked":
            raise TransportError(f"its transfer encoding is {coding.decode('latin-1')}")

    @property
    def ends_with_connection(self) -> bool:
        """Whether nothing but the end of the connection marks the end of the body."""
        return self.headers.keys().isdisjoint((b"content-length", b"transfer-encoding"))

    def feed(self, data: bytes) -> None:
        """Raises `TransportError`. What came before the fault is in `body` all the same."""
        pieces = len(self.body)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.complete:
                raise TransportError(f"it is not valid HTTP ({error})") from None
            self.reusable = False
        idle = self._bytes_without_body + len(data)
        self._bytes_without_body = idle if len(self.body) == pieces else 0
        if self._bytes_without_body > 2 * MAX_HEAD_BYTES:
            raise TransportError("its trailers are too long")

    def on_message_begin(self) -> None:
        if self.complete:
            raise TransportError("a second reply")  # which must not add to the first one's body

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:
            self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        self._in_head = False

    def on_message_complete(self) -> None:
        self.complete = True
        self.reusable = self._parser.should_keep_alive()
