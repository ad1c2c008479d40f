"""`python -m benchmarks`: samples go to stderr as they are taken, and the table to stdout."""

import argparse
import signal
import sys
import time

from benchmarks import comparison, wide
from benchmarks.harness.bench import Bench
from benchmarks.measures.disturbances import DISTURBANCES
from benchmarks.report import setting
from benchmarks.workloads import SYSTEMS, WORKLOADS


def parse():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog=f"Workloads: {', '.join(WORKLOADS)}. Cases after `wide`: {', '.join(wide.CASES)}.",
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="by default all; or `wide`, and any of its cases")
    parser.add_argument("--repeat", type=int, metavar="N", help="samples of each (default 3; 1 for --quick and wide)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, to check that everything runs")
    parser.add_argument("--no-history", action="store_true", help="start onbeat without its 500,000 runs, for tuning")
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, metavar="SYSTEM", help=", ".join(SYSTEMS))
    parser.add_argument("--all-peers", action="store_true", help="also the slow pairings that no target needs")
    parser.add_argument(
        "--disturbance", nargs="+", choices=DISTURBANCES, metavar="NAME", help="for `noisy`: " + ", ".join(DISTURBANCES)
    )
    options = parser.parse_args()
    options.wide = options.names[:1] == ["wide"]
    options.names = options.names[options.wide :]
    known = wide.CASES if options.wide else WORKLOADS
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {unknown[0]!r}; choose from {', '.join(known)}")
    if options.repeat is None:
        options.repeat = 1 if options.quick or options.wide else 3
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    return options


def main():
    options = parse()
    suite, results, notes = wide if options.wide else comparison, {}, [setting()]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    began, interrupted = time.monotonic(), False
    try:
        with Bench(options.quick, not options.no_history) as bench:
            bench.disturbances = options.disturbance
            suite.collect(bench, results, options)
    except KeyboardInterrupt:
        interrupted = True
        notes.append("**Interrupted**: the table has only the samples taken so far.")
    if options.quick:
        notes.append("**Quick run** at a tenth of the stated sizes: these figures are not results.")
    if options.no_history:
        notes.append("**No history**: onbeat started without its runs, so these figures are not results.")
    notes.append(f"Medians, with --repeat {options.repeat}, in {(time.monotonic() - began) / 60:.1f} minutes.")
    print(suite.render(results), *notes, sep="\n\n")
    return int(interrupted or suite.has_failures(results))


sys.exit(main())
