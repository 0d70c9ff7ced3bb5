"""python -m benchmarks DATA... [--quick | --only CASE,CASE]

Each DATA directory holds train.csv, test.csv, sample_submission.csv and answers.csv. With several
directories, a figure is their mean with its range. Results are kept in benchmarks/results.json, and
a slow baseline that is there is not run again.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks import end_to_end, scaling, steps

RESULTS = Path(__file__).with_name("results.json")
CASES: dict[str, Callable[[Path], end_to_end.Measurements]] = {
    "read": steps.measure_reading,
    "svm": steps.measure_svm,
    "knn": steps.measure_knn,
    "augmentation": steps.measure_augmentation,
    "main-job": end_to_end.measure_main_job,
    "first-cnn": end_to_end.measure_first_cnn,
    "search": end_to_end.measure_search,
    "tuned-cnn": partial(end_to_end.measure_tuning, model="cnn", minutes=10),
    "tuned-svm": partial(end_to_end.measure_tuning, model="svm", minutes=2),
    "extras": end_to_end.measure_extras,
    "weak-members": end_to_end.measure_weak_members,
    "deotte": end_to_end.measure_deotte,
    "memory": scaling.measure_memory,
    "many-trials": scaling.measure_many_trials,
    **{
        f"run-{m:g}": partial(end_to_end.measure_run, minutes=m)
        for m in (0.3, 0.5, 1, 3, 10, 20, 60)
    },
    **{
        f"whole-{model}": partial(end_to_end.measure_classical, model=model)
        for model in ("svm", "knn")
    },
    **{
        f"tutorial-{m}": partial(end_to_end.measure_tutorial, model=m)
        for m in ("svm", "knn", "mlp", "cnn")
    },
    **{
        f"{interface}-{rows}": partial(scaling.measure_commands, rows=rows, interface=interface)
        for rows in (3000, 42_000, 420_000)
        for interface in ("cli", "python")
    },
}
QUICK_CASES = ["read", "svm", "knn", "run-0.5"]
DEFAULT_CASES = [
    *QUICK_CASES,
    "augmentation",
    "whole-svm",
    "whole-knn",
    "search",
    "main-job",
    "run-1",
    "run-3",
]
CACHED_CASES = ["deotte", "tutorial-cnn"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("data", nargs="+", type=lambda directory: Path(directory).resolve())
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK_CASES)}")
    parser.add_argument("--only", type=lambda names: names.split(","), help="these cases")
    arguments = parser.parse_args()
    names = arguments.only or (QUICK_CASES if arguments.quick else DEFAULT_CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}. Choose from: {', '.join(CASES)}")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in names:
        stored = results.setdefault(name, {})
        for data in arguments.data:
            if name not in CACHED_CASES or str(data) not in stored:
                stored[str(data)] = {key: float(value) for key, value in CASES[name](data).items()}
                RESULTS.write_text(json.dumps(results, indent=2))
        _print_results(name, [stored[str(data)] for data in arguments.data])


def _print_results(name: str, runs: list[end_to_end.Measurements]) -> None:
    print(name)
    for key in runs[0]:
        values = [run[key] for run in runs]
        spread = f"  ({min(values):.3f} to {max(values):.3f})" if len(values) > 1 else ""
        print(f"  {key:34}{mean(values):10.3f}{spread}", flush=True)


main()
