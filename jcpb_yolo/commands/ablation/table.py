"""An ablation's results as a table and a plot."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jcpb_yolo.commands.ablation.recipe import SCORES, Variant
from jcpb_yolo.files import Document, csv_rows, replacing, write_file

_PER_RUN = (*SCORES, "angle", "minutes")


@dataclass
class Row:
    variant: Variant
    by_seed: dict[int, Document]
    cost: dict[str, float]

    def values(self, key: str) -> list[float]:
        return [scores[key] for scores in self.by_seed.values()]

    def mean(self, key: str) -> float:
        return float(np.mean(self.values(key)))

    def summary(self, key: str) -> str:
        spread = f" ± {np.std(self.values(key), ddof=1):.1f}" if len(self.by_seed) > 1 else ""
        return f"{self.mean(key):.1f}{spread}"


def write_results(rows: list[Row], folder: Path) -> str:
    """table.md, runs.csv and scores.png. Returns the table."""
    table = _table(rows)
    write_file(folder / "table.md", table)
    lines: list[list[object]] = [["variant", "seed", *_PER_RUN, *rows[0].cost]]
    for row in rows:
        for seed, scores in row.by_seed.items():
            numbers = [*(scores[key] for key in _PER_RUN), *row.cost.values()]
            lines.append([row.variant.name, seed, *(round(value, 3) for value in numbers)])
    write_file(folder / "runs.csv", csv_rows(lines))
    with replacing(folder / "scores.png") as temporary:
        _plot(rows).savefig(temporary)
    return table


def _table(rows: list[Row]) -> str:
    by_name = {row.variant.name: row for row in rows}
    lines = []
    for row in rows:
        base = by_name.get(row.variant.against or "")
        paper = row.variant.paper
        has_gain = base is not None and base is not row
        line = {"Variant": re.sub(r"([\\|<>\[\]*_`&])", r"\\\1", row.variant.name), "Seeds": str(len(row.by_seed))}
        for key in SCORES:
            line[key] = row.summary(key) + (f" ({row.mean(key) - base.mean(key):+.1f})" if base and has_gain else "")
        line |= {"Angle error": f"{row.mean('angle'):.1f}°", "Minutes": f"{row.mean('minutes'):.1f}"}
        line |= {"M parameters": f"{row.cost['parameters']:.2f}", "ms": f"{row.cost['latency']:.1f}"}
        if any(other.variant.paper for other in rows):
            line["The paper's"] = ", ".join(f"{key} {value}" for key, value in paper.items())
        lines.append(line)
    cells = [list(lines[0]), ["---"] * len(lines[0]), *(list(line.values()) for line in lines)]
    note = "\nMean ± standard deviation over seeds; in brackets, the gain over the variant's baseline.\n"
    return "".join(f"| {' | '.join(line)} |\n" for line in cells) + note


def _plot(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(11, 1.2 + 0.35 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(SCORES), sharey=True)
    for panel, key in zip(panels, SCORES, strict=True):
        for place, row in enumerate(rows):
            panel.plot(row.values(key), [place] * len(row.by_seed), "o", color="tab:blue", alpha=0.5)
            panel.plot(row.mean(key), place, "|", color="black", markersize=16)
        panel.set_xlabel(f"{key}: each seed, and the mean")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [row.variant.name for row in rows], parse_math=False)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure
