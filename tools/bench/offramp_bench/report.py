"""What a part found, and how it is printed."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Row = dict[str, str | float | None]


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    relation: Literal["<=", ">="]
    limit: float

    @property
    def met(self) -> bool:
        return self.value <= self.limit if self.relation == "<=" else self.value >= self.limit


@dataclass(frozen=True)
class Findings:
    figures: list[Row]
    targets: list[Target]


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def table(rows: Sequence[Row]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    keys = list(rows[0])
    lines = [[key.replace("_", " ") for key in keys], *([cell(r[k]) for k in keys] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def targets_table(targets: Sequence[Target], judged: bool) -> str:
    def verdict(target: Target) -> str:
        if not judged:
            return "not judged"
        return "met" if target.met else "MISSED"

    return table(
        [
            {
                "measure": target.name,
                "value": target.value,
                "target": f"{target.relation} {target.limit:g}",
                "verdict": verdict(target),
            }
            for target in targets
        ]
    )
