"""Small real PDFs."""

import io

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def make_pdf(*pages, password=None):
    """A page for each text, which must be ASCII with no brackets."""
    writer = pypdf.PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _dictionary({"/Font": {"/F1": font}})
        content = DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def _dictionary(value):
    if isinstance(value, str):
        return NameObject(value)
    return DictionaryObject({NameObject(key): _dictionary(item) for key, item in value.items()})
