"""Draw the README's plot, docs/leads.svg, from the tables of docs/performance.md.

python benchmarks/plot.py
"""

import re
from pathlib import Path

from matplotlib import pyplot, ticker

DOCS = Path(__file__).parent.parent / "docs"
# A section of the page, the column of its first table, and the title of those bars.
GROUPS = (
    ("Inference", "Lead", "Inference in float32, against ONNX Runtime and OpenVINO"),
    ("INT8", "Lead", "Inference in INT8, against the same"),
    ("Training", "Lead", "Training, against PyTorch"),
    ("Sizes that change", "Lead", "Training on shapes that never repeat, against PyTorch"),
    ("Transformers", "Over ONNX Runtime", "Text generation, against ONNX Runtime"),
)


def leads(page: str, section: str, column: str) -> dict[str, float]:
    """By the name of each row, without its sizes."""
    table = re.search(r"^\|.*?\n\n", page.partition(f"\n## {section}\n")[2], re.M | re.S)[0]
    header, _, *rows = (re.split(r" ?\| ?", line)[1:-1] for line in table.strip().splitlines())
    place = header.index(column)
    return {row[0].replace("`", "").split(",")[0]: float(row[place].rstrip("×")) for row in rows}


def main() -> None:
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    groups = {title: leads(page, section, column) for section, column, title in GROUPS}
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = pyplot.subplots(
        len(groups),
        sharex=True,
        figsize=(7, 5.6),
        height_ratios=[len(bars) for bars in groups.values()],
        layout="constrained",
    )
    for panel, (title, bars) in zip(panels, groups.items(), strict=True):
        drawn = panel.barh([*bars], [lead - 1 for lead in bars.values()], left=1)
        panel.bar_label(drawn, [f"{lead:.1f}×" for lead in bars.values()], padding=3)
        panel.set_title(title, loc="left", fontsize=9, weight="bold")
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(which="both", length=0)
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}×"))
    panel.set_xlabel("The fastest peer's time over minigluon's")
    figure.savefig(DOCS / "leads.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
