"""Whole offline commands on one manifest, a usual input and ten times that. Neither time nor memory may grow faster."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks import estates, planner
from benchmarks.process import Finished, run_measured
from benchmarks.report import MOST_GROWTH, describe_machine, print_table, verdict
from lab.webhook import PODQOS
from webhook.cli.audit import Format

START_SECONDS = 0.3
TRIES = 3
# Differences below these are mostly noise, and no base for a ratio.
_LEAST_SECONDS, _LEAST_MEGABYTES = 0.05, 2
_FORMATS = ("table", "wide", "json", "yaml")


class Job(NamedTuple):
    command: str
    write: Callable[[Path, int], None]
    usual: int  # the size that `write` is given
    formats: tuple[str, ...]
    seconds: float | None = None  # allowed at ten times the usual size


def _bare_pods(build: Callable) -> Callable[[Path, int], None]:
    return lambda path, nodes: planner.write_list(path, build(nodes)[0])


JOBS = {
    "preview": Job("preview -R --policy policy.yaml", estates.write_repository, 1000, _FORMATS),
    "audit": Job("audit -R --policy policy.yaml", estates.write_repository, 1000, get_args(Format)),
    "scale-up": Job("plan -R --policy policy.yaml", estates.write_repository, 1000, _FORMATS),
    "scale-down": Job("plan --scale-down", estates.write_cluster, 200, _FORMATS),
    "up": Job("plan --catalog catalog.csv", _bare_pods(planner.growing), 100, ("json",), 2),
    "down": Job("plan --scale-down --catalog catalog.csv", _bare_pods(planner.shrinking), 200, ("json",), 3),
}
WITHOUT_INPUT = ("--help", "--version", "audit --help", "schema", "certs --force")


def least(runs: list[Finished]) -> Finished:
    return min(runs, key=lambda run: run.cpu)


def growth(smallest: Finished, usual: Finished, large: Finished) -> tuple[float, float]:
    """Of time and memory, less start-up, which would hide it."""
    return (
        (large.cpu - smallest.cpu) / max(usual.cpu - smallest.cpu, _LEAST_SECONDS),
        (large.megabytes - smallest.megabytes) / max(usual.megabytes - smallest.megabytes, _LEAST_MEGABYTES),
    )


def measure(name: str, format: str, folder: Path, scale: float, targets: dict[str, bool]) -> list[str]:
    job, title = JOBS[name], f"{name} -o {format}"
    usual = max(round(job.usual * scale), 1)
    paths = [folder / f"{name if job.seconds else job.write.__name__}-{size}" for size in (1, usual, usual * 10)]
    for path, size in zip(paths, (1, usual, usual * 10), strict=True):
        if not path.exists():
            job.write(path, size)
    runs: list[list[Finished]] = [[], [], []]
    for _ in range(TRIES):  # noise only ever adds, so a miss is measured again
        for path, found in zip(paths, runs, strict=True):
            run = run_measured(PODQOS, *job.command.split(), "-f", path.name, "-o", format, cwd=folder)
            found.append(run._replace(output=""))
        if not run.output:
            sys.exit(f"{title} printed nothing")
        best = [least(found) for found in runs]
        time, memory = growth(*best)
        checks = {f"{title} grows at most {MOST_GROWTH} times": max(time, memory) <= MOST_GROWTH}
        if job.seconds and scale == 1:
            checks[f"{title} in {job.seconds} s"] = best[2].cpu <= job.seconds
        if not job.command.startswith("plan"):
            checks[f"{title} of one manifest in {START_SECONDS} s"] = best[0].cpu <= START_SECONDS
        if all(checks.values()):
            break
    targets |= checks
    cells = [f"{run.cpu:.2f} / {run.megabytes:.0f}" for run in best]
    print(title, *cells, sep="   ", file=sys.stderr)
    return [title, *cells, f"{time:.1f}", f"{memory:.1f}"]


def measure_start(command: str, folder: Path, targets: dict[str, bool]) -> list[str]:
    best = least([run_measured(PODQOS, *command.split(), cwd=folder) for _ in range(TRIES)])
    targets[f"{command} in {START_SECONDS} s"] = best.cpu <= START_SECONDS
    return [command, f"{best.cpu:.2f}", f"{best.megabytes:.0f}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*JOBS, "start"], default=[*JOBS, "start"])
    parser.add_argument("--formats", nargs="+", choices=get_args(Format), default=get_args(Format))
    parser.add_argument("--scale", type=float, default=1, help="multiply the usual sizes")
    options = parser.parse_args()
    print(describe_machine())
    targets: dict[str, bool] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(estates.POLICY)
        (folder / "catalog.csv").write_text(planner.ONE_TYPE)
        estates.write_repository(folder / "warm-up", 1)
        for command in ("audit", "plan"):  # these write the bytecode
            run_measured(PODQOS, command, "-R", "warm-up", "--policy", "policy.yaml", cwd=folder)
        if "start" in options.only:
            rows = [measure_start(command, folder, targets) for command in WITHOUT_INPUT]
            print_table("Commands without input", ["Command", "CPU, s", "Peak MB"], rows)
        runs = [(name, each) for name in JOBS if name in options.only for each in JOBS[name].formats]
        if rows := [measure(*run, folder, options.scale, targets) for run in runs if run[1] in options.formats]:
            header = ["Run", "Smallest", "Usual", "Ten times", "Time grows", "Memory grows"]
            print_table("CPU seconds / peak MB", header, rows)
    missed = [verdict(target, False) for target, met in targets.items() if not met]
    print("", *missed or [verdict(f"All {len(targets)} targets", True)], sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
