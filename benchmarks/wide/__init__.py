"""onbeat alone, on awkward work, at a size and at ten times that size."""

from statistics import median

from benchmarks.harness.bench import number
from benchmarks.report import table
from benchmarks.wide import bulk, bursts, pressure

# Each case, and the larger of its two sizes.
CASES = {
    "varied": (bursts.varied, 10_000, "schedules"),
    "mixed": (bursts.mixed, 10_000, "schedules"),
    "features": (bursts.features, 10_000, "schedules"),
    "chain": (bulk.chain, 10_000, "steps"),
    "fan": (bulk.fan, 10_000, "steps"),
    "for-each": (bulk.for_each, 10_000, "items"),
    "logs": (bulk.logs, 100, "MB"),
    "import": (bulk.import_crontab, 10_000, "schedules"),
    "apply": (bulk.apply_files, 10_000, "schedules"),
    "reads": (bulk.reads, 1_000_000, "runs, and a tenth as many schedules"),
    "retention": (pressure.retention, 500_000, "expired runs"),
    "overload": (pressure.overload, 10, "times capacity"),
}
_SAMPLE_SECONDS = 480


def collect(bench, results, options):
    for name in options.names or CASES:
        case, large, unit = CASES[name]
        samples = results[name] = {large // 10: [], large: []}
        for _ in range(options.repeat):
            for size, taken in samples.items():
                taken.append(bench.sample(f"{name} {size:,} {unit}", case, size, seconds=_SAMPLE_SECONDS))


def render(results):
    rows = []
    for name, samples in results.items():
        (small, before), (large, after) = ((size, _medians(taken)) for size, taken in samples.items())
        title = f"{name}: {small:,} and {large:,} {CASES[name][2]}"
        for size, taken in samples.items():
            rows += [[title, f"**failed** at {size:,}: {one}", "", "", ""] for one in taken if isinstance(one, str)]
        for figure in before | after:
            pair = before.get(figure), after.get(figure)
            ratio = f"{pair[1] / pair[0]:.2f}" if all(pair) else ""
            rows.append([title, figure, *("" if value is None else number(value) for value in pair), ratio])
            title = ""
    return table(["Case", "Figure", "At N", "At 10N", "Ratio"], rows)


def has_failures(results):
    return any(isinstance(one, str) for samples in results.values() for taken in samples.values() for one in taken)


def _medians(samples):
    good = [sample for sample in samples if not isinstance(sample, str)]
    return {figure: median(sample[figure] for sample in good) for figure in (good[0] if good else ())}
