"""Typed data from a PDF. A model that reads PDFs gets the file, and any other gets its text.

Usage: extract_pdf.py [PROVIDER/MODEL [FILE]]. By default a scripted model is given invoice.pdf.
"""

import datetime
import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from treadle import File, ModelRetry, ModelSettings, Runner
from treadle.testing import ScriptedProvider


class Line(BaseModel):
    item: str
    count: PositiveInt
    unit_price: Decimal


class Invoice(BaseModel):
    number: str
    due: datetime.date
    lines: list[Line]
    total: Decimal


def adds_up(invoice: Invoice) -> None:
    if (total := sum(line.count * line.unit_price for line in invoice.lines)) != invoice.total:
        raise ModelRetry(f"The lines add up to {total}, not {invoice.total}. Read them again.")


scripted = ScriptedProvider(
    '{"number": "2030-17", "due": "2030-03-01", "total": "61.50", "lines": ['
    '{"item": "Bolts, box", "count": 3, "unit_price": "12.50"}, '
    '{"item": "Spanner", "count": 1, "unit_price": "24.00"}]}'
)
runner = Runner(
    sys.argv[1] if sys.argv[1:] else scripted,
    model_settings=ModelSettings(temperature=0),
    validators=[adds_up],
)
file = File.from_path(sys.argv[2] if sys.argv[2:] else Path(__file__).with_name("invoice.pdf"))

invoice = runner.run_sync(["Extract this invoice.", file], output=Invoice).unwrap()
print(f"Invoice {invoice.number}: {len(invoice.lines)} lines, {invoice.total} due {invoice.due}")
