"""Pass rate against cost, as SVG. Its look comes from the page's style sheet."""

import math
from html import escape

from treadle.evals.statistics import Summary
from treadle.evals.table import dollars
from treadle.llm.text import escape_controls

WIDTH = 920
HEIGHT = 380
LEFT = 64
RIGHT = WIDTH - 8
TOP = 18
BOTTOM = HEIGHT - 56
#: A logarithmic axis has no place for a cost of zero or an unknown one, so each gets a lane.
LANE = 110
GAP = 40
COLOURS = 8


def plot(summaries: list[Summary]) -> str:
    """Empty if no model has a pass rate. Points are numbered as the summaries are."""
    points = {n: s for n, s in enumerate(summaries, 1) if s.pass_rate is not None}
    if not points:
        return ""
    free = [n for n, summary in points.items() if summary.mean_cost == 0]
    unknown = [n for n, summary in points.items() if summary.mean_cost is None]
    costs = {n: summary.mean_cost for n, summary in points.items() if summary.mean_cost}
    width = LANE if costs else (RIGHT - LEFT - GAP) / 2 if free and unknown else RIGHT - LEFT
    parts = _rate_axis()
    places = dict[int, float]()
    for numbers, left, label in ((free, LEFT, "$0"), (unknown, RIGHT - width, "unknown")):
        if numbers:
            box = f'x="{left}" y="{TOP}" width="{width}" height="{BOTTOM - TOP}"'
            parts += [f'<rect class="lane" {box}/>', _text(left + width / 2, BOTTOM + 22, label)]
            step = width / (len(numbers) + 1)
            places |= {n: left + step * index for index, n in enumerate(numbers, 1)}
    if costs:
        start = LEFT + GAP + LANE * bool(free)
        end = RIGHT - GAP - LANE * bool(unknown)
        places |= _cost_axis(costs, start, end, parts)
    caption = "Mean cost of a trial" + (", on a logarithmic scale" if costs else "")
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 8, caption))
    parts += [_point(number, summary, places[number]) for number, summary in points.items()]
    opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Pass rate against cost">'
    return "\n".join([opening, *parts, "</svg>"])


def colour(number: int) -> str:
    return f"c{(number - 1) % COLOURS}"


def _rate_axis() -> list[str]:
    parts = [f'<g transform="translate(14 {_y(0.5)}) rotate(-90)">{_text(0, 0, "Pass rate")}</g>']
    for rate in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path class="grid" d="M{LEFT} {_y(rate)}H{RIGHT}"/>')
        parts.append(_text(LEFT - 8, _y(rate) + 4, f"{rate:.0%}", "end"))
    return parts


def _cost_axis(
    costs: dict[int, float], start: float, end: float, parts: list[str]
) -> dict[int, float]:
    """Add its lines to `parts`, and return each point's place."""
    low = math.floor(math.log10(min(costs.values())))
    high = max(math.ceil(math.log10(max(costs.values()))), low + 1)

    def x(cost: float) -> float:
        return round(start + (end - start) * (math.log10(cost) - low) / (high - low), 1)

    multiples = (1, 2, 5) if high - low < 3 else (1,)
    for cost in [*(m * 10.0**power for power in range(low, high) for m in multiples), 10.0**high]:
        label = dollars(cost).removesuffix("0") if cost < 0.1 else dollars(cost)
        parts.append(f'<path class="grid" d="M{x(cost)} {TOP}V{BOTTOM}"/>')
        parts.append(_text(x(cost), BOTTOM + 22, label))
    return {number: x(cost) for number, cost in costs.items()}


def _point(number: int, summary: Summary, x: float) -> str:
    assert summary.pass_rate is not None and summary.interval is not None
    y = _y(summary.pass_rate)
    (low, high) = map(_y, summary.interval)
    title = (
        f"{escape_controls(summary.model)}: {summary.pass_rate:.0%}, {dollars(summary.mean_cost)}"
    )
    return (
        f'<g class="point {colour(number)}"><title>{escape(title)}</title>'
        f'<path d="M{x:g} {low}V{high}m-5 0h10M{x - 5:g} {low}h10"/>'
        f'<circle cx="{x:g}" cy="{y}" r="12"/>{_text(x, y + 4.5, str(number))}</g>'
    )


def _y(rate: float) -> float:
    return round(BOTTOM - rate * (BOTTOM - TOP), 1)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
