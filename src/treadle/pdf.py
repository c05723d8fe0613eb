"""The text of a PDF, page by page. These calls block, so run them in a thread."""

import io

from treadle.errors import TreadleError

__all__ = ["Pdf", "PdfError", "is_pdf", "page_texts"]


class PdfError(TreadleError):
    """The PDF is damaged, or needs a password."""


def is_pdf(data: bytes) -> bool:
    """Whether these bytes, or the first few of a file, begin a PDF."""
    return data[:1024].lstrip(b"\xef\xbb\xbf\0\t\r\n ").startswith(b"%PDF-")


class Pdf:
    """An open PDF. Its `len` is the number of pages, and a page is parsed only when asked for."""

    def __init__(self, data: bytes) -> None:
        import logging

        import pypdf

        # With no handler, each flaw that pypdf mends would be printed on the user's terminal.
        if not (logger := logging.getLogger("pypdf")).handlers:
            logger.addHandler(logging.NullHandler())
        try:
            self._pages = pypdf.PdfReader(io.BytesIO(data)).pages
            self._count = len(self._pages)
        except pypdf.errors.FileNotDecryptedError as error:
            raise PdfError("the PDF needs a password") from error
        except Exception as error:  # damage surfaces as all kinds of built-in errors too
            raise PdfError(f"the PDF is damaged or cut off ({error})") from error

    def __len__(self) -> int:
        return self._count

    def text(self, number: int) -> str:
        """The text of a page, counted from 1. It is empty for a page that is only a picture."""
        if not 1 <= number <= self._count:
            raise PdfError(f"the PDF has no page {number}: its last page is {self._count}")
        try:
            text = self._pages[number - 1].extract_text()
        except Exception as error:
            raise PdfError(f"page {number} of the PDF is damaged ({error})") from error
        # A font's broken character map can yield NULs and lone surrogates.
        return text.replace("\0", "").encode(errors="replace").decode().strip()

    def shown(self, number: int) -> str:
        """A page's text for a reader, or in brackets why it has none. It never raises."""
        try:
            return self.text(number) or "(No text: it is blank, or a scanned picture.)"
        except PdfError as error:
            return f"(Unreadable: {error}.)"


def page_texts(data: bytes) -> list[str]:
    """The text of each page. Raises `PdfError`."""
    pdf = Pdf(data)
    return [pdf.text(number) for number in range(1, len(pdf) + 1)]
