"""A request's tools in a protocol's form, encoded once for all the requests that share them."""

from collections.abc import Callable, Sequence

from msgspec import Raw
from msgspec.structs import replace

from treadle.llm.history import wire_name
from treadle.llm.messages import Block, Json, ToolSpec, ToolUse
from treadle.llm.profiles import Profile
from treadle.llm.schema import UnusableSchemaError, object_schema, self_contained
from treadle.llm.text import to_json
from treadle.llm.tokens import BYTES_PER_TOKEN

#: The key under which a protocol's reader puts the raw text of a freeform call.
FREEFORM_TEXT = "input"


class ToolList:
    """`encoded` holds the JSON of each tool that the model can be offered."""

    def __init__(
        self,
        specs: Sequence[ToolSpec],
        profile: Profile,
        encode: Callable[[ToolSpec, Profile], Json],
    ) -> None:
        self.specs = list(specs)
        self.profile = profile
        self.encoded: list[Raw] = []
        self.unusable: dict[str, str] = {}  # why each of the others is left out
        self._by_wire_name: dict[str, ToolSpec] = {}
        for spec in specs:
            name = wire_name(spec.name)
            if name in self._by_wire_name:
                continue
            try:
                schema = object_schema(spec.parameters)
                schema = self_contained(schema) if profile.inline_schemas else schema
                tool = encode(replace(spec, name=name, parameters=schema), profile)
            except UnusableSchemaError as error:
                self.unusable[spec.name] = str(error)
            else:
                self.encoded.append(Raw(to_json(tool)))
                self._by_wire_name[name] = spec
        self.tokens = sum(map(len, self.encoded)) // BYTES_PER_TOKEN

    def restore(self, block: Block) -> Block:
        """A call, with its tool's real name, and any raw text under its real argument."""
        if not isinstance(block, ToolUse) or (spec := self._by_wire_name.get(block.name)) is None:
            return block
        if spec.freeform and (block.vendor or {}).get("type") == "custom_tool_call":
            block = replace(block, input={spec.freeform.argument: block.input[FREEFORM_TEXT]})
        return block if block.name == spec.name else replace(block, name=spec.name)
