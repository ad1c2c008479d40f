"""Runs the workloads on each system in turn, and sets the medians against the targets."""

import operator

from benchmarks.harness.bench import number
from benchmarks.report import absence, table
from benchmarks.workloads import WORKLOADS

_MEETS = {"≤": operator.le, "≥": operator.ge}


def collect(bench, results, options):
    """Fills `results[workload][system]` with samples. A system that fails is not tried again on that workload."""
    for name in options.names or WORKLOADS:
        workload = WORKLOADS[name]
        systems = ["onbeat", *workload.peers, *(workload.slow_peers if options.all_peers or options.only else ())]
        systems = [system for system in systems if not options.only or system in options.only]
        samples = results[name] = {system: [] for system in systems}
        for turn in range(options.repeat if workload.repeats else 1):
            for system in reversed(systems) if turn % 2 else systems:
                if not _failure(samples[system]):
                    label = f"{name} {system} #{turn + 1}"
                    samples[system].append(absence(system) or bench.sample(label, workload.measure, system))


def render(results):
    rows = [_row(name, row, results) for name, samples in results.items() if samples for row in WORKLOADS[name].rows]
    return table(["Workload", "Figure", "onbeat", "Peers (onbeat's ratio to each)", "Target", "Met"], rows)


def has_failures(results):
    return any(_failure(taken) and not absence(system) for one in results.values() for system, taken in one.items())


def _failure(samples):
    return next((sample for sample in samples if isinstance(sample, str)), None)


def _values(samples, figure):
    return [] if _failure(samples) else [sample[figure] for sample in samples if figure in sample]


def _cell(system, samples, row):
    if reason := _failure(samples):
        return reason if absence(system) else f"failed: {reason}"
    if not (values := _values(samples, row.figure)):
        return ""
    spread = f" [{number(min(values))} to {number(max(values))}]" if min(values) < max(values) else ""
    worst = dict.fromkeys(sample["worst"] for sample in samples if "worst" in sample)
    return number(row.summary(values)) + spread + (f" ({'; '.join(worst)})" if worst else "")


def _row(name, row, results):
    samples = results[name]
    if row.peer in WORKLOADS:
        samples = {"onbeat": samples.get("onbeat", []), row.peer: results.get(row.peer, {}).get("onbeat", [])}
    medians = {name: row.summary(values) for name, taken in samples.items() if (values := _values(taken, row.figure))}
    cells = {system: _cell(system, taken, row) for system, taken in samples.items()}
    ours = medians.get("onbeat")
    peers = [
        f"{system} {cell}" + (f" (**{ours / medians[system]:.2f}x**)" if ours and medians.get(system) else "")
        for system, cell in cells.items()
        if cell and system != "onbeat"
    ]
    target = met = ""
    if row.sign:
        target = f"{row.sign} {number(row.limit)}" + (f"x {row.peer}" if row.peer else "")
        base = medians.get(row.peer) if row.peer else 1
        if ours is None or base is None:
            met = "not measured"
        else:
            met = "yes" if _MEETS[row.sign](ours, row.limit * base) else "**no**"
    return [name, row.figure, cells.get("onbeat", ""), "; ".join(peers), target, met]
