"""python -m benchmarks.search DATA_DIR [--folder DIR] [--problems N ...]

Each run is kept in the folder, so the command resumes, and two of them can share the problems.
"""

import argparse
from pathlib import Path

from promptrig.environment import state_folder, turn_telemetry_off

turn_telemetry_off()

from benchmarks.search import grid  # noqa: E402
from benchmarks.search.problems import PROBLEMS, Runs  # noqa: E402
from promptrig.config.search import SEARCH_SEED, search_for  # noqa: E402
from promptrig.record import RunRecord  # noqa: E402
from promptrig.search import USUAL_TRIALS, run_search  # noqa: E402
from promptrig.specs import RunSpec  # noqa: E402

# Of the default learning rate.
FACTORS = (1, 0.01, 100)


def searched(runs: Runs, factor: float) -> tuple[float, float]:
    """The learning rate that a search from this default chooses, and its CPU seconds."""
    default = runs.spec(0).learning_rate * factor
    resolver = runs.resolver(learning_rate=default, search={"trials": USUAL_TRIALS})
    spec, seconds = resolver.run(runs.problem.task, runs.problem.method, SEARCH_SEED), []

    def train(trial: RunSpec) -> tuple[RunRecord, list[dict[str, float]]]:
        seconds.append((result := runs.result(trial))["seconds"])
        return RunRecord(**result["record"]), result["history"]

    search = search_for(resolver, spec)
    assert search
    found = run_search(spec, search, runs.problem.train_rows, train)
    return found.chosen["learning_rate"], sum(seconds)


def line(runs: Runs) -> str:
    problem, best = runs.problem, grid.best_rate(runs)
    cells = [problem.name + (" (held out)" if problem.held_out else ""), str(problem.steps)]
    cells.append(f"{grid.mean_score(runs, best):.1f} at {best:g}")
    for factor in FACTORS:
        rate, seconds = searched(runs, factor)
        behind = grid.mean_score(runs, rate) - grid.mean_score(runs, best)
        cells.append(f"{behind:+z.1f} at {rate:g}, {seconds / grid.seconds(runs):.0%}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--folder", type=Path, default=state_folder() / "search_benchmark")
    parser.add_argument("--problems", type=int, nargs="+", default=range(len(PROBLEMS)))
    given = parser.parse_args()
    print(
        "| Problem | Steps | The grid's best | Default | 100 times too low | 100 times too high |"
    )
    print("| --- | --: | --- | --- | --- | --- |")
    for number in given.problems:
        print(line(Runs(PROBLEMS[number], given.data_dir, given.folder)), flush=True)


if __name__ == "__main__":
    main()
