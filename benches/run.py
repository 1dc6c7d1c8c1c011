"""Time polykern beside its baselines, and check each result. The method is in docs/benchmarks.md."""

from __future__ import annotations

import argparse
import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

import torch

import polykern as pk
from harness import HEADER, Bench, threads

SUITES = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[!_]*.py"))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--baselines", type=Path, help="the folder with the upstream kernels and the real workloads")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORKLOAD", help="run these workloads alone")
    parser.add_argument("--budget", type=float, default=600, help="milliseconds spent on one timing (default: 600)")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args(arguments)
    for suite in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {suite!r}; choose from {', '.join(SUITES)}")
    if options.baselines and not (options.baselines / "workloads.py").is_file():
        parser.error(f"{options.baselines} holds no workloads.py; leave --baselines out to use generated data")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; use --device cpu")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    on_gpu = options.device == "cuda"
    if options.baselines:
        sys.path.insert(0, str(options.baselines))
    workloads = importlib.import_module("workloads" if options.baselines else "generated")
    upstream = importlib.import_module("baselines") if options.baselines and on_gpu else None
    bench = Bench(options.device, workloads, upstream, options.budget, options.only)

    machine = torch.cuda.get_device_name() if on_gpu else f"CPU with {pk.info().instruction_set}"
    print(f"{machine}, PyTorch {torch.__version__}, {'real' if options.baselines else 'generated'} data\n{HEADER}")
    with threads(1):
        for name in options.suites or SUITES:
            suite = importlib.import_module(f"suites.{name}")
            (suite.on_gpu if on_gpu else suite.on_cpu)(bench)
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "rows": [asdict(row) for row in bench.rows]}, indent=1))
    return 0 if all(row.correct for row in bench.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
