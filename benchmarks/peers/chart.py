"""An SVG chart of how many times better or worse tierlog is than its peers."""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from benchmarks.peers.comparison import Line

_WIDTH, _TOP, _ROW = 990, 78, 24
_LEFT, _RIGHT = 480, 850
_TIMES = "\N{MULTIPLICATION SIGN}"
# It paints its own background, since a page's theme need not be the browser's.
_STYLE = """
text { font: 13px sans-serif; fill: #1f2328 } .title { font-weight: bold; font-size: 15px }
.paper { fill: #fff } .grid { stroke: #d8dee4 } .even { stroke: #6e7781 }
.target { stroke: #1f2328; stroke-width: 2 } .met { fill: #2f81d6 } .missed { fill: #e0801a }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } .grid { stroke: #30363d }
  .even { stroke: #8b949e } .target { stroke: #e6edf3 }
}
"""


def svg(lines: Sequence[Line]) -> str:
    shown = [line for line in lines if line.ratio]
    height = _TOP + _ROW * len(shown) + 12
    title = "tierlog against Kafka and Pulsar"
    legend = "Times as good, on a log scale: right is better. The tick is the target."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'width="{_WIDTH}" height="{height}" role="img">',
            f"<title>{title}</title><style>{_STYLE}</style>",
            f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>',
            f'<text class="title" x="16" y="24">{title}</text>',
            f'<text x="16" y="44">{legend}</text>',
            *_plot(shown, height - 10),
            "</svg>\n",
        ]
    )


def _plot(lines: Sequence[Line], bottom: int) -> Iterator[str]:
    pairs = [(_lead(line, line.ratio or 1), _lead(line, line.target)) for line in lines]
    powers = [-1, 1, *(math.log2(lead) for pair in pairs for lead in pair)]
    low, high = math.floor(min(powers)), math.ceil(max(powers))

    def x(lead: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(lead) - low) / (high - low), 1)

    for power in range(low, high + 1):
        at, label = x(2**power), f"{2**power}" if power >= 0 else f"1/{2**-power}"
        kind = "grid" if power else "even"
        yield f'<line class="{kind}" x1="{at}" x2="{at}" y1="{_TOP - 4}" y2="{bottom}"/>'
        yield f'<text x="{at}" y="{_TOP - 10}" text-anchor="middle">{label}</text>'
    for number, (line, (lead, target)) in enumerate(zip(lines, pairs, strict=True)):
        y, met = _TOP + _ROW * number, bool(line.result and line.result.met)
        left, right = sorted((x(1), x(lead)))
        yield f'<text x="16" y="{y + 15}">{escape(_label(line))}</text>'
        yield (
            f'<rect class="{"met" if met else "missed"}" x="{left}" y="{y + 4}" '
            f'width="{max(2, right - left):.1f}" height="14"/>'
        )
        yield f'<line class="target" x1="{x(target)}" x2="{x(target)}" y1="{y + 1}" y2="{y + 21}"/>'
        verdict = f"{lead:.2f}{_TIMES}{'' if met else ', missed'}"
        yield f'<text x="{_RIGHT + 18}" y="{y + 15}">{verdict}</text>'


def _label(line: Line) -> str:
    return f"{line.title} ({line.rival})"


def _lead(line: Line, ratio: float) -> float:
    return ratio if line.more_is_better else 1 / ratio
