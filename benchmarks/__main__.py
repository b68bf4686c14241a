"""Time Kusari beside PyTorch and Chainer, and check that they compute the same values."""

from __future__ import annotations

import argparse
import importlib.util

from benchmarks import report
from benchmarks.sections import SECTIONS, Run, check
from benchmarks.sides import ROOT, real_chainer
from benchmarks.workloads import SPOT_CHECKS, WORKLOADS


def parse() -> argparse.Namespace:
    names = [each.name for each in WORKLOADS + SPOT_CHECKS]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(names)}; by default all")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    add("--rounds", type=int, default=11, help="turns for each side")
    add("--seconds", type=float, default=0.25, help="how long a turn lasts")
    add("--chainer", metavar="PYTHON", help="an interpreter that has the real Chainer")
    add("--check", action="store_true", help="only compare values, at tiny sizes")
    add("--publish", action="store_true", help="also write the figures into docs/performance.md")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if args.rounds < 1 or not args.seconds > 0:
        parser.error("expected positive --rounds and --seconds")
    if args.publish and args.workloads:
        parser.error("--publish takes all workloads")
    for library in ["torch"] if args.check else ["torch", "jax", "matplotlib"]:
        if not importlib.util.find_spec(library):
            parser.error(f"{library} is missing: pip install --group bench")
    return args


def main() -> None:
    args = parse()
    run = Run(
        args.workloads, args.rounds, args.seconds, args.chainer and real_chainer(args.chainer)
    )
    if args.check:
        return check(run)
    results = ROOT / "results"
    results.mkdir(exist_ok=True)
    tables = {"machine": report.table(report.machine())}
    print(tables["machine"], end="")
    try:
        for name in args.sections:
            rows = []
            for row in SECTIONS[name](run):
                rows.append(row)
                tables[name] = text = report.table(rows)
                print(text.splitlines()[-1] if rows[1:] else f"\n{name}\n{text[:-1]}", flush=True)
    finally:  # a section that fails, for want of a download say, does not lose the others
        page = "".join(f"## {name}\n\n{text}\n" for name, text in tables.items())
        (results / "benchmarks.md").write_text(page, "utf-8")
        if run.ratios:
            report.chart(run.ratios, run.compiled_ratios, results / "performance.svg")
        print(f"\nThe results are in {results}.")
    if args.publish:
        report.fill(ROOT / "docs/performance.md", tables)
        if run.ratios:
            report.chart(run.ratios, run.compiled_ratios, ROOT / "docs/performance.svg")


if __name__ == "__main__":
    main()
