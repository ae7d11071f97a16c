"""The `podqos` command, which is also `kubectl podqos`."""

import atexit
import gc
import io
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from webhook import __version__
from webhook.cli import audit, certs, enforce, plan, preview, restore, schema, serve, status
from webhook.cluster.errors import ClusterError
from webhook.core.text import printable

# These keep most of what they build until they exit, so collecting garbage often would be a waste.
_BATCH = ("preview", "audit", "plan")


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = error.message.removeprefix("Value error, ")  # pydantic's
            raise


app = typer.Typer(
    cls=_Commands,
    rich_markup_mode=None,  # rich's tables cut long flags short, even at 80 columns
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    preview.preview,
    audit.audit,
    plan.plan,
    status.status,
    serve.serve,
    enforce.enforce,
    restore.restore,
    certs.certs,
    schema.schema,
):
    app.command(short_help=(command.__doc__ or "").partition(". ")[0].rstrip(".") + ".")(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"podqos {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Bounded swap, soft memory and exclusive CPUs for Kubernetes pods.

    Exit status: 0 clean, 1 findings, 2 could not do the job.
    """


def _run(args: list[str]) -> None:
    """Raise a failure to write as itself: typer would exit with 1, and Python's last flush with 120."""
    try:
        app(args, prog_name=Path(sys.argv[0]).stem.replace("kubectl-", "kubectl "))
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):
            raise stop.__context__ from None
        raise
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            error.filename = "stdout"
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def main() -> None:
    # Python leaves a stream that the caller has closed as None.
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold what the locale cannot show
    # kubectl takes -o=json; typer would read the value as "=json".
    args = [part for arg in sys.argv[1:] for part in (arg.split("=", 1) if re.match(r"-[a-z]=", arg) else [arg])]
    if args and args[0] in _BATCH:
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)  # or Python would walk every object once more on its way out
    try:
        _run(args)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        sys.exit(2)
    except (ClusterError, OSError, ValueError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        for line in message.split("\n"):
            print(f"error: {printable(line)}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python's own exit status, 1, would read as "findings"
        if os.environ.get("PODQOS_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"error: a fault in podqos: {printable(repr(error))}; PODQOS_TRACEBACK=1 shows where", file=sys.stderr)
        sys.exit(2)
