"""A typed answer that is shown while the model writes it.

Usage: stream_output.py [PROVIDER/MODEL]. By default the model is scripted.
"""

import asyncio
import sys
from dataclasses import dataclass

from treadle import Runner
from treadle.testing import ScriptedProvider


@dataclass
class Moon:
    name: str
    planet: str = "?"  # fields with defaults let a moon be shown before it is complete
    radius_km: int | None = None


scripted = ScriptedProvider(
    '[{"name": "Ganymede", "planet": "Jupiter", "radius_km": 2634}, '
    '{"name": "Titan", "planet": "Saturn", "radius_km": 2575}]'
)
runner = Runner(sys.argv[1] if sys.argv[1:] else scripted)


async def main() -> None:
    async for moons in runner.stream_output("Name the two largest moons.", output=list[Moon]):
        print(
            " | ".join(f"{moon.name}, {moon.planet}, {moon.radius_km or '?'} km" for moon in moons)
        )


asyncio.run(main())
