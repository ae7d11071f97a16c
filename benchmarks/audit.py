"""`podqos audit` against conftest: the CPU and memory of whole commands, with their results checked."""

import argparse
import json
import sys
import tempfile
import textwrap
from pathlib import Path

import ryaml

from benchmarks.deployments import deployments
from benchmarks.process import Finished, run_measured
from benchmarks.report import describe_machine, print_table, verdict
from lab.tools import bin_dir
from lab.webhook import PODQOS

ONE_FILE, MANY_FILES, ALL_FINDINGS = "One file", "Many files", "One file, a finding on each"
YAML_LIST, JSON_LIST = "One YAML List", "One JSON List"


def write(folder: Path, shape: str, count: int) -> tuple[Path, dict[str, str]]:
    """The input, and each Deployment's class."""
    made = list(deployments(count, "BestEffort" if shape == ALL_FINDINGS else None))
    path = folder / ("all.json" if shape == JSON_LIST else "all.yaml")
    if shape == MANY_FILES:
        path = folder
        for name, _, text in made:
            (folder / f"{name}.yaml").write_text(text)
    elif shape == JSON_LIST:
        items = [ryaml.loads(text) for *_, text in made]
        path.write_text(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4))
    elif shape == YAML_LIST:
        listed = "".join("-" + textwrap.indent(text, "  ")[1:] for *_, text in made)
        path.write_text(f"apiVersion: v1\nitems:\n{listed}kind: List\n")
    else:
        path.write_text("---\n".join(text for *_, text in made))
    return path, {name: qos for name, qos, _ in made}


def best_effort(classes: dict[str, str]) -> set[str]:
    return {name for name, qos in classes.items() if qos == "BestEffort"}


def run_podqos(path: Path, classes: dict[str, str]) -> Finished:
    usage = run_measured(PODQOS, "audit", "-f", path, "-o", "json")
    report = json.loads(usage.output)
    flagged = {finding["name"] for finding in report["findings"] if finding["rule"] == "best-effort"}
    if {each["name"]: each["qosClass"] for each in report["workloads"]} != classes or flagged != best_effort(classes):
        sys.exit("podqos gave wrong results")
    return usage


def run_conftest(path: Path, classes: dict[str, str]) -> Finished:
    policy = Path(__file__).with_suffix(".rego")
    usage = run_measured(bin_dir("conftest") / "conftest", "test", "-p", policy, "-o", "json", path)
    if {failure["msg"] for file in json.loads(usage.output) for failure in file.get("failures", ())} != best_effort(
        classes
    ):
        sys.exit("conftest gave wrong results")
    return usage


def run(shape: str, count: int, *, compare: bool = False) -> tuple[float, Finished, Finished | None]:
    """The input's megabytes, and what podqos and conftest used."""
    with tempfile.TemporaryDirectory() as folder:
        path, classes = write(Path(folder), shape, count)
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
        return size, run_podqos(path, classes), run_conftest(path, classes) if compare else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=10_000)
    parser.add_argument("--no-conftest", action="store_true")
    args = parser.parse_args()
    print(describe_machine())
    run(ONE_FILE, 1)  # which writes the bytecode
    results = {
        shape: run(shape, args.deployments, compare=not args.no_conftest and shape not in (YAML_LIST, JSON_LIST))
        for shape in (ONE_FILE, MANY_FILES, ALL_FINDINGS, YAML_LIST, JSON_LIST)
    }
    print_table(
        f"{args.deployments:,} Deployments",
        ["Input", "MB", "podqos, CPU s", "Peak MB", "conftest, CPU s", "Peak MB", "CPU ratio"],
        (
            [shape, f"{size:.0f}", f"{ours.cpu:.1f}", f"{ours.megabytes:.0f}"]
            + ([f"{peer.cpu:.1f}", f"{peer.megabytes:.0f}", f"{peer.cpu / ours.cpu:.1f}"] if peer else ["-"] * 3)
            for shape, (size, ours, peer) in results.items()
        ),
    )
    targets = {"Under 200 MB": all(ours.megabytes < 200 for _, ours, _ in results.values())}
    if ratios := [peer.cpu / ours.cpu for _, ours, peer in results.values() if peer]:
        targets["4 times less CPU than conftest"] = min(ratios) >= 4
    print("", *(verdict(target, met) for target, met in targets.items()), sep="\n")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
