"""A graph as a picture: SVG that needs no other program, and DOT for Graphviz."""

from __future__ import annotations

import html
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from minigluon.core.files import PathLike, replacing
from minigluon.graph.ir import Graph, Value

_COLOURS = ("#8dd3c7", "#ffffb3", "#bebada", "#fb8072", "#80b1d3", "#fdb462", "#b3de69", "#fccde5")
_WIDTH, _HEIGHT, _GAP, _LINE, _LONGEST = 230, 54, 26, 15, 34  # pixels, and characters


class Box(NamedTuple):
    lines: list[str]
    sources: list[int]  # the boxes that feed it, all of them earlier


@dataclass
class Picture:
    """A drawing that shows in a notebook. `dot_attrs` are Graphviz node attributes for `source`."""

    boxes: list[Box]
    title: str = "graph"
    dot_attrs: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(graph: Graph, hidden: Collection[Value] = ()) -> Picture:
        """A box for each node, and for each input that is not hidden."""

        def types(*values: Value) -> str:
            return ", ".join(str(value.type) for value in values if value.known_type)

        shown = [value for value in graph.inputs if value not in hidden]
        boxes = [Box([value.name or "input", types(value)], []) for value in shown]
        number = {value: index for index, value in enumerate(shown)}
        for node in graph.nodes:
            sources = sorted({number[value] for value in node.inputs if value in number})
            number |= dict.fromkeys(node.outputs, len(boxes))
            boxes.append(Box([node.label, types(*node.outputs), node.scope], sources))
        return Picture(boxes)

    @property
    def source(self) -> str:
        """The picture in Graphviz's DOT language."""
        style = {"shape": "box", "style": "filled", **self.dot_attrs}
        lines = [f"node [{' '.join(f'{_quoted(k)}={_quoted(v)}' for k, v in style.items())}]"]
        for index, box in enumerate(self.boxes):
            label = _quoted("\n".join(filter(None, box.lines)))
            lines.append(f'{index} [label={label} fillcolor="{_colour(box)}"]')
            lines += [f"{source} -> {index}" for source in box.sources]
        return "\n  ".join([f"digraph {_quoted(self.title)} {{", *lines]) + "\n}\n"

    def save(self, filename: PathLike) -> None:
        """Write SVG if the name ends in `.svg`, or else DOT."""
        text = self._repr_svg_() if str(filename).lower().endswith(".svg") else self.source
        with replacing(filename) as file:
            file.write(text.encode())

    def _corners(self) -> list[tuple[int, int]]:
        """Place each box a row below its lowest source; one with none, just above its first use."""
        rows: list[int] = []
        for box in self.boxes:
            rows.append(max((rows[source] + 1 for source in box.sources), default=0))
        for box, row in sorted(zip(self.boxes, rows[:], strict=True), key=lambda pair: -pair[1]):
            for source in box.sources:
                rows[source] = rows[source] if self.boxes[source].sources else row - 1
        taken, corners = Counter[int](), {}
        for index in sorted(range(len(rows)), key=lambda index: not self.boxes[index].sources):
            corners[index] = taken[rows[index]] * (_WIDTH + _GAP), rows[index] * (_HEIGHT + _GAP)
            taken[rows[index]] += 1
        return [corners[index] for index in range(len(rows))]

    def _repr_svg_(self) -> str:
        corners = self._corners()
        placed = list(zip(self.boxes, corners, strict=True))
        parts = [
            _edge(*corners[source], *corner) for box, corner in placed for source in box.sources
        ]
        parts += [_shape(box, *corner) for box, corner in placed]
        width = max((x for x, _ in corners), default=0) + _WIDTH + _GAP
        height = max((y for _, y in corners), default=0) + _HEIGHT
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="{-_GAP} 0 {width} {height}" font-family="sans-serif" font-size="12" '
            f'text-anchor="middle"><title>{_as_xml(self.title)}</title>{"".join(parts)}</svg>'
        )


def _edge(from_x: int, from_y: int, x: int, y: int) -> str:
    if y - from_y > _HEIGHT + _GAP:  # it goes round the boxes in between
        start, end, side = from_y + _HEIGHT // 2, y + _HEIGHT // 2, from_x - _GAP // 2
        path = f"M{from_x} {start} H{side} V{end} H{x if x >= from_x else x + _WIDTH}"
    else:
        path = f"M{from_x + _WIDTH // 2} {from_y + _HEIGHT} L{x + _WIDTH // 2} {y}"
    return f'<path d="{path}" fill="none" stroke="#777"/>'


def _shape(box: Box, x: int, y: int) -> str:
    size = f'width="{_WIDTH}" height="{_HEIGHT}" rx="6"'
    texts = (
        f'<text x="{x + _WIDTH // 2}" y="{y + line * _LINE + 1}">{_as_xml(text)}</text>'
        for line, text in enumerate(filter(None, box.lines), 1)
    )
    return f'<rect x="{x}" y="{y}" {size} fill="{_colour(box)}"/>{"".join(texts)}'


def _colour(box: Box) -> str:
    return _COLOURS[zlib.crc32(box.lines[0].encode()) % len(_COLOURS)] if box.sources else "#e6e6e6"


def _quoted(text: object) -> str:
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _as_xml(text: str) -> str:
    short = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return html.escape(re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", short))  # not in XML
