"""The docs' commands, samples and links hold, and the walk-throughs work as far as they can without a node."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from lab.chart import CHART, SCHEMA
from lab.webhook import Webhook, eventually
from tests.chart.rendering import helm, named, render
from tests.pages import (
    ROOT,
    WALKS_FOLDER,
    arguments,
    blocks,
    exit_code,
    section,
    shell_lines,
    spans,
    text_of,
    tokens,
    uses,
)
from webhook.admission.metrics import Metrics as WebhookMetrics
from webhook.audit import baseline
from webhook.cli.main import app, main
from webhook.core.asks import DECISION
from webhook.core.policy import Policy
from webhook.core.record import read_record
from webhook.enforcer.metrics import Metrics as EnforcerMetrics
from webhook.manifests.policy_file import parse_policy
from webhook.planner.catalog import read_catalog

PAGES = ["README.md", "CHANGELOG.md", "certs/README.md", "charts/podqos/README.md"]
PAGES += sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))
COMMANDS = typer.main.get_command(app).commands
OFFLINE = ("preview", "audit", "plan", "certs", "schema")
REFERENCE = {
    "preview": ["docs/preview.md"],
    "audit": ["docs/audit.md", "docs/preview.md"],
    "plan": ["docs/plan.md"],
    "status": ["docs/status.md"],
    "restore": ["docs/status.md"],
    "serve": ["docs/webhook.md"],
    "enforce": ["docs/enforcer.md"],
    "certs": ["certs/README.md"],
    "schema": ["docs/policy.md"],
}
FLAG = r"(?<![\w-])--?[a-zA-Z][a-z-]*"


def is_offline(args):
    return args[0] in OFFLINE and "--from-cluster" not in args


def flags_of(command):
    return {flag for each in COMMANDS[command].params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"}


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(text_of(page))])


def links(text):
    targets = (each.attrs["href"] for each in tokens(text) if each.type == "link_open")
    return [target for target in targets if "://" not in target]


def anchors(text):
    parsed = MarkdownIt().parse(text)
    titles = (parsed[index + 1].content for index, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pages_with(links)
def test_links_and_anchors_resolve(page):
    for link in links(text_of(page)):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text()), link


def test_the_readme_links_every_page():
    assert {page for page in PAGES if "/" in page} <= set(links(text_of("README.md")))


@pages_with(lambda text: any(is_offline(args) for args, _, _ in uses("podqos", text)))
def test_offline_commands_do_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(WALKS_FOLDER, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # These stand in for the reader's own.
    (tmp_path / "deploy").mkdir()
    shutil.copy(ROOT / "examples" / "web.yaml", tmp_path / "deploy")
    shutil.copy(ROOT / "examples" / "policy" / "policy.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PODQOS_POLICY", raising=False)
    for args, line, shown in uses("podqos", text_of(page)):
        if not is_offline(args):
            continue
        monkeypatch.setattr(sys, "argv", ["podqos", *args])
        with Path("deploy/web.yaml").open() as piped, pytest.raises(SystemExit) as stop:
            monkeypatch.setattr(sys, "stdin", piped)
            main()
        printed = capsys.readouterr()
        assert stop.value.code == exit_code(line), f"{line}\n{printed.out}{printed.err}"
        assert shown is None or printed.out.rstrip() == shown.rstrip(), line


def podqos_commands(text):
    inline = (span.split()[1:] for span in spans(text) if span.startswith("podqos "))
    return [*(args for args, _, _ in uses("podqos", text)), *inline]


@pages_with(podqos_commands)
def test_commands_and_their_flags_exist(page):
    for command, *args in podqos_commands(text_of(page)):
        assert set(re.findall(FLAG, " ".join(args))) <= flags_of(command) | {"--help"}, command


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_page_names_all_its_flags(command):
    written = set(re.findall(FLAG, "".join(map(text_of, REFERENCE[command]))))
    options = [{*each.opts, *each.secondary_opts} & flags_of(command) for each in COMMANDS[command].params]
    assert [names for names in options if names and not names & written] == []


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"restore", "schema"}))
def test_a_commands_table_names_only_its_flags(command):
    cells = re.findall(r"^\| (`-.*?) \| ", text_of(REFERENCE[command][0]), re.MULTILINE)
    assert cells
    assert set(re.findall(FLAG, " ".join(cells))) <= flags_of(command)


@pages_with(lambda text: any("make " in line for line, _ in shell_lines(text)))
def test_make_targets_exist(page):
    text = text_of(page)
    lines = [*(line for line, _ in shell_lines(text)), *spans(text)]
    targets = set(re.findall(r"^(?:\w+=\S+ )?make ([a-z-]+)", "\n".join(lines), re.MULTILINE))
    assert targets <= set(re.findall(r"^([a-z-]+):", text_of("Makefile"), re.MULTILINE))


def policy_from(document):
    return parse_policy(json.dumps(document).encode(), "sample")


def test_the_policy_samples_are_valid_and_the_first_is_the_built_in_one():
    first, *others = (policy_from(yaml.safe_load(block)) for block in blocks(text_of("docs/policy.md"), "yaml"))
    assert first.hash == Policy().hash
    assert others
    assert all(policy.hash != first.hash for policy in others)


def test_the_roll_outs_values_are_valid():
    samples = [yaml.safe_load(block) for block in blocks(text_of("docs/roll-out.md"), "yaml")]
    for values in samples:
        jsonschema.validate(values, json.loads(SCHEMA.read_text()))
    assert [policy_from(values["policy"]).enforcement for values in samples] == ["observe", "observe", "admitted"]


def test_the_samples_of_other_formats_load(tmp_path):
    [decision] = blocks(text_of("docs/annotations.md"), "json")
    assert read_record(decision).containers[0].name == "worker"
    (tmp_path / "baseline.json").write_text(*blocks(text_of("docs/audit.md"), "json"))
    assert len(baseline.load(tmp_path / "baseline.json")) == 1
    (tmp_path / "catalog.csv").write_text(*blocks(text_of("docs/catalog.md"), "csv"))
    assert [each.name for each in read_catalog(tmp_path / "catalog.csv").types] == ["small", "batch"]


def test_the_charts_table_names_real_values():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    cells = re.findall(r"^\| (`.*?) \|", text_of("charts/podqos/README.md"), re.MULTILINE)
    assert cells
    for cell in cells:
        first, *others = spans(cell)
        for name in (first, *(first.rpartition(".")[0] + each if each[0] == "." else each for each in others)):
            level = values
            for key in name.removesuffix(".*").split("."):
                assert key in level, name
                level = level[key]


def releases(text):
    return [args for args, _, _ in uses("helm", text) if args[0] in ("install", "upgrade")]


@pages_with(releases)
def test_helm_commands_render_and_keep_the_image(page):
    for args in releases(text_of(page)):
        settings = [args[index + 1] for index, arg in enumerate(args) if arg in ("--set", "--set-file")]
        assert "--reuse-values" in args or any(each.startswith("image.repository=") for each in settings), args
        if settings:
            rendered = helm("template", "podqos", CHART, "--kube-version=1.34.0", "--set", ",".join(settings))
            assert "kind: DaemonSet" in rendered.stdout


def test_the_pages_name_exactly_the_metrics():
    def exported(registry, prefix):
        families = (family for family in registry.collect() if family.name.startswith(prefix))
        return {family.name + "_total" * (family.type == "counter") for family in families}

    def listed(page, prefix):
        cells = re.findall(r"^\| (`\w.*?) \|", text_of(page).partition("etrics\n")[2].split("\n## ")[0], re.MULTILINE)
        return {prefix + name.partition("{")[0] for name in spans(" ".join(cells)) if "…" not in name}

    assert listed("docs/webhook.md", "") == exported(WebhookMetrics().registry, "podqos_")
    enforcer = EnforcerMetrics(None, lambda: 0)._registry
    assert listed("docs/enforcer.md", "podqos_enforcer_") == exported(enforcer, "podqos_")


def test_the_architecture_names_every_package_and_only_real_files():
    text = text_of("docs/architecture.md")
    rows = re.findall(r"^\| `(\w+)/` \|(.*)", text, re.MULTILINE)
    assert {package for package, _ in rows} == {path.parent.name for path in ROOT.glob("webhook/*/__init__.py")}
    paths = [f"webhook/{package}/{name}" for package, rest in rows for name in spans(rest)]
    paths += [span for span in spans(text) if re.match(r"(webhook|lab|tests|charts|docs|benchmarks)/", span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.fixture(scope="module")
def webhook(control_plane):
    with Webhook("--kubeconfig", control_plane.kubeconfig, policy="{}") as running, running.registered(control_plane):
        yield running


@pytest.fixture
def node(control_plane):
    status = {"capacity": {"cpu": "16", "memory": "64Gi"}, "nodeInfo": {"swap": {"capacity": 16 << 30}}}
    body = {"metadata": {"name": "walk-through"}, "status": status}
    control_plane.http.post("/api/v1/nodes", json=body).raise_for_status()
    yield "walk-through"
    control_plane.http.delete("/api/v1/nodes/walk-through")


def install_policy(webhook, line):
    """Does the kubelet's part: the ConfigMap that the line's helm command would make becomes the webhook's file."""
    piped = subprocess.check_output(line.partition(" | helm ")[0], shell=True, cwd=WALKS_FOLDER)
    text = named(render(yaml.safe_load(piped)), "ConfigMap", "policy")["data"]["policy.yaml"]
    (webhook.dir / "next.yaml").write_text(text)
    (webhook.dir / "next.yaml").replace(webhook.dir / "policy.yaml")
    eventually(lambda: parse_policy(text.encode(), "policy.yaml").hash in webhook.http.get("/readyz").text)


@pytest.mark.parametrize(
    ("title", "namespace", "figures"),  # each container's swap, reservation, exclusive CPUs and memory limit
    [
        ("Queue workers", "queues", [(50_000_000, 200_000_000, 0, "12G")]),
        ("A latency-critical pod", "trading", [(0, 1 << 30, 2, "1Gi")]),
        ("Swap", "tools", [(512 << 20, 128 << 20, 0, "1Gi"), (0, 64 << 20, 0, "128Mi")]),
    ],
)
def test_a_walk_throughs_pods_are_admitted_with_its_figures(
    title, namespace, figures, control_plane, webhook, node, monkeypatch, request
):
    http, url = control_plane.http, f"/api/v1/namespaces/{namespace}"
    request.addfinalizer(lambda: http.delete(url))
    monkeypatch.chdir(WALKS_FOLDER)
    for line, _ in shell_lines(section("docs/walk-throughs.md", title)):
        if arguments("helm", line):
            install_policy(webhook, line)
        elif (args := arguments("kubectl", line.replace("$NODE", node))) and args[0] not in ("wait", "rollout"):
            control_plane.kubectl(*args)
            if args[:2] == ["create", "namespace"]:  # a controller makes this sooner than anyone types
                eventually(lambda: http.get(f"{url}/serviceaccounts/default").is_success)
    for pod in eventually(lambda: http.get(f"{url}/pods").json()["items"]):
        records = read_record(pod["metadata"]["annotations"][DECISION]).containers
        limits = [container["resources"]["limits"]["memory"] for container in pod["spec"]["containers"]]
        given = [(each.swap_bytes, each.memory_reservation_bytes, each.exclusive_cpus) for each in records]
        assert [(*each, limit) for each, limit in zip(given, limits, strict=True)] == figures
