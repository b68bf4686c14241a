"""Tables in Markdown and a chart, and their places in a page of the manual."""

from __future__ import annotations

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.workloads import COMPILED_TARGETS


def table(rows: list[dict[str, str]]) -> str:
    """Rows that have the same keys, as Markdown."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def machine() -> list[dict[str, str]]:
    """The hardware and the versions, as rows."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [each for each in ("avx2", "avx512f") if each in text.split()]
    cores = len(os.sched_getaffinity(0)) if text else os.cpu_count()
    return [
        {
            "Processor": ", ".join([name[1] if name else platform.machine(), *vectors]),
            "Cores": str(cores),
            "Python": platform.python_version(),
            "NumPy": metadata.version("numpy"),
            "PyTorch": metadata.version("torch"),
        }
    ]


def fill(page: Path, tables: dict[str, str]) -> None:
    """Replace what lies between ``<!-- NAME -->`` and ``<!-- /NAME -->`` with that table."""

    def replace(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n{tables[name]}<!-- /{name} -->" if name in tables else found[0]

    text = page.read_text("utf-8")
    page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- /\1 -->", replace, text, flags=re.S), "utf-8")


def chart(ratios: dict[str, tuple[float, float]], compiled: dict[str, float], path: Path) -> None:
    """Draw each workload's ratios to PyTorch's time as bars, with a tick at each target."""
    from matplotlib import figure, rc_context

    series = {
        ("eager", "#2b6a99", -0.2): ratios,
        ("compiled", "#58a87a", 0.2): {
            n: (r, COMPILED_TARGETS.get(n)) for n, r in compiled.items()
        },
    }
    names = list(ratios | compiled)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kusari"}):
        canvas = figure.Figure((7, 1.2 + 0.45 * len(names)), layout="constrained")
        axes, ticks = canvas.subplots(), []
        for (label, color, shift), figures in series.items():
            places = {names.index(name) + shift: each for name, each in figures.items()}
            lengths = [ratio for ratio, _ in places.values()]
            bars = axes.barh(list(places), lengths, 0.38, color=color, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
            ticks += [(target, place) for place, (_, target) in places.items() if target]
        axes.scatter(*zip(*ticks, strict=True), 90, "#d9822b", marker="|", label="target", zorder=3)
        axes.axvline(1, color="gray", linestyle="--", label="PyTorch")
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        axes.set_xlabel("time of a step, divided by PyTorch's (lower is better)")
        axes.spines[["top", "right"]].set_visible(False)
        canvas.legend(loc="outside upper center", ncols=4, frameon=False)
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
