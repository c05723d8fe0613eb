"""A bank's support agent, with typed dependencies and a typed answer.

Usage: support_agent.py [PROVIDER/MODEL]. By default the model is scripted.
"""

import sqlite3
import sys
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from treadle import ModelRetry, RunContext, Runner, tool
from treadle.testing import ScriptedProvider, call


@dataclass
class Support:
    """What one run may touch. The model never sees it, so it cannot pick another customer."""

    database: sqlite3.Connection
    customer: int

    def get(self, column: str) -> str:
        query = f"SELECT {column} FROM customers WHERE id = ?"
        return str(self.database.execute(query, [self.customer]).fetchone()[0])


class Advice(BaseModel):
    reply: str = Field(description="What to tell the customer")
    block_card: bool
    risk: Annotated[int, Field(ge=0, le=10)]


def customer_name(ctx: RunContext[Support]) -> str:
    return f"The customer's name is {ctx.deps.get('name')}."


@tool(read_only=True)
async def balance(ctx: RunContext[Support]) -> str:
    """The customer's balance, in euros."""
    return ctx.deps.get("balance")


def blocks_a_card_at_risk(advice: Advice) -> None:
    if advice.risk >= 8 and not advice.block_card:
        raise ModelRetry("At a risk of 8 or more, the card must be blocked.")


scripted = ScriptedProvider(
    call("balance"),
    '{"reply": "You have 123.45 euros.", "block_card": false, "risk": 1}',
    '{"reply": "Sorry to hear that.", "block_card": false, "risk": 9}',
    '{"reply": "Your card is now blocked.", "block_card": true, "risk": 9}',
)
agent = Runner(
    sys.argv[1] if sys.argv[1:] else scripted,
    deps_type=Support,
    system=["You give a bank's customers support, and judge each query's risk.", customer_name],
    tools=[balance],
    validators=[blocks_a_card_at_risk],
)

database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE customers AS SELECT 7 AS id, 'Kim' AS name, 123.45 AS balance")
for question in ("What is my balance?", "I have lost my card!"):
    advice = agent.run_sync(question, deps=Support(database, 7), output=Advice).unwrap()
    print(f"{advice.reply} (risk {advice.risk}, block: {advice.block_card})")
