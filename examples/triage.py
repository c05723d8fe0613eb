"""A front desk that hands each conversation to a specialist, who can consult another agent.

Usage: triage.py [PROVIDER/MODEL]. By default the model is scripted.
"""

import sys

from treadle import Conversation, Deny, Limits, Runner, tool
from treadle.testing import ScriptedProvider, call


@tool
def refund(order: int) -> str:
    """Refund an order in full."""
    return f"Order {order} is refunded."


def no_passwords(text: str) -> Deny | None:
    return Deny("Please never send a password.") if "password is" in text.lower() else None


scripted = ScriptedProvider(
    call("transfer_to_billing"),
    call("policy", prompt="May an order that arrived broken be refunded?"),
    "Yes, within 30 days.",
    call("refund", order=1042),
    "I have refunded order 1042.",
    call("transfer_to_triage"),
    call("transfer_to_technical"),
    "Hold the reset button for ten seconds.",
)
model = sys.argv[1] if sys.argv[1:] else scripted

policy = Runner(
    model,
    name="policy",
    description="Answers a question about the shop's rules.",
    system="The shop refunds broken goods within 30 days.",
)
billing = Runner(
    model,
    name="billing",
    description="Handles payments and refunds.",
    system="You handle billing. Check the policy before a refund. Hand anything else back.",
    tools=[refund, policy.as_tool(read_only=True)],
)
technical = Runner(model, name="technical", description="Helps with devices that do not work.")
triage = Runner(
    model,
    name="triage",
    description="Finds the right specialist.",
    system="Hand the conversation to the right specialist.",
    handoffs=[billing, technical],
    input_guards=[no_passwords],  # these and the limits hold whoever answers
    limits=Limits(rounds=10),
)
billing.add_handoffs(triage)
technical.add_handoffs(triage)

conversation: Conversation | None = None
for words in ("Order 1042 came broken.", "My password is 1234.", "And my router is stuck."):
    result = triage.run_sync(words, conversation=conversation)
    conversation = result.conversation  # it remembers which agent has it
    print(f"user: {words}\n{result.agent}: {result.text or result.error}")
