"""The command line. Each command parses its options, calls one function and renders the report."""

import gc
import io
import signal
import sys
from importlib import import_module
from typing import Any

import click

from hydrotest.errors import HydrotestError, UsageError

# Listed here so that `--help` imports none of them.
COMMANDS = {
    "ci": "Test a change: validate, unit-test, build, check and diff.",
    "validate": "Check templates, references and columns, with no data.",
    "unit": "Run unit tests on their mocked rows.",
    "build": "Validate, unit-test, build and check, in scratch.",
    "check": "Run the checks on tables that already exist.",
    "contract": "Infer, verify, compare, import and export data contracts.",
    "diff": "Compare two tables or files, row by row.",
    "noise-floor": "Measure how much any command's output differs from run to run.",
    "stress": "Try models with reruns, late rows, empty input and noise.",
    "mutate": "Plant small bugs, and list those that no unit test notices.",
    "pin": "Turn real rows into a small unit test.",
    "sample": "Draw fixture files for the sources from an environment.",
    "probe": "Make one real call to each thing that a run depends on.",
    "run": "Build, check and publish the tables of an environment.",
    "resume": "Lift the pauses, and finish the last run.",
    "deploy": "Pin a version of the project in an environment, or roll back.",
    "history": "Show when failures began, how long they lasted, and trends.",
    "init": "Start a plain project, or add hydrotest.yml to a project.",
    "demo": "Write a small project with a change, and run the gate on it.",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"hydrotest.cli.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (HydrotestError, UnicodeEncodeError) as error:
            from hydrotest.cli.output import complain

            complain(_of_locale(error) if isinstance(error, UnicodeEncodeError) else error)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(_INTERRUPTED)


def _of_locale(error: UnicodeEncodeError) -> UsageError:
    if (encoding := sys.getfilesystemencoding()) == "utf-8":
        raise error
    letters = ascii(error.object[error.start : error.end])
    return UsageError(
        f"a path or a name holds {letters}, which this locale's encoding ({encoding}) lacks",
        hint="Set PYTHONUTF8=1, or use a UTF-8 locale.",
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hydrotest", message="hydrotest %(version)s")
def hydrotest() -> None:
    """Know what a change does to your data before you merge it."""


def main() -> None:
    # A CI service cancels a job with SIGTERM. Scratch is then dropped as it is after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A run makes many small objects and few cycles; the default threshold costs a tenth of it.
    gc.set_threshold(1_000_000, 20, 20)
    # Windows gives a pipe its legacy code page, which cannot hold a report.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        hydrotest(prog_name="hydrotest")
    except Exception:
        # Exit code 1 would blame the project.
        from traceback import format_exc

        from hydrotest.redaction import without_secrets

        click.echo(without_secrets(format_exc()), err=True, nl=False)
        click.echo("This is a bug in hydrotest. Please report it with the lines above.", err=True)
        sys.exit(2)
    finally:
        gc.freeze()
