"""Running dbt-core and dbt 2, and hydrotest beside them.

On a first run no tool has a cache. On a second, each keeps whatever its first run left.
"""

import json
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness import HYDROTEST, PEERS, Command, peer, race


def hydrotest(folder: Path, *arguments: str, **options) -> Command:
    """With its cache in target/, where dbt has its own."""
    cache = {"XDG_CACHE_HOME": str(folder / "target")}
    return Command([HYDROTEST, *arguments, "--format", "json"], folder, cache, **options)


def dbt_core(folder: Path, *arguments: str, **options) -> Command:
    return Command([peer("dbt-core", "dbt"), *arguments], folder, **options)


def dbt2(folder: Path, *arguments: str, **options) -> Command:
    """With no network, and with the DuckDB library of its own environment as its driver."""
    program = peer("dbt2", "dbt")
    driver = PEERS / "dbt2" / "driver" / "libduckdb.so"
    if not driver.exists():
        driver.parent.mkdir(exist_ok=True)
        driver.symlink_to(next((PEERS / "dbt2").glob("lib/*/site-packages/_duckdb*.so")))
    python = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("LDLIBRARY"))
    variables = {
        "LD_LIBRARY_PATH": str(driver.parent),
        "LD_PRELOAD": str(python),
        "DBT_DISABLE_VERSION_CHECK": "1",
    }
    return Command(["unshare", "-rn", program, *arguments], folder, variables, **options)


def twice(command: Command) -> Command:
    """As for the two sides of a change. The second run's exit code counts."""
    return replace(command, arguments=["sh", "-c", '"$@"; "$@"', "sh", *command.arguments])


def first(command: Command, *more: str) -> Command:
    return replace(command, prepare=partial(forget, command.folder, "target", *more))


def both_runs(
    work: str, ours: Command, theirs: Command, agree: Callable[[str, str, str], bool]
) -> None:
    race(f"{work}, first run", first(ours), {"dbt 2": first(theirs)}, agree)
    race(f"{work}, second run", ours, {"dbt 2": theirs}, agree)


def forget(folder: Path, *names: str) -> None:
    """Remove what an earlier run left, so that the next one is a first run."""
    for name in names:
        if (folder / name).is_dir():
            shutil.rmtree(folder / name)
        (folder / name).unlink(missing_ok=True)


def passes(folder: Path, *kinds: str) -> int:
    """How many nodes of these kinds succeeded in dbt's last run."""
    results = json.loads((folder / "target" / "run_results.json").read_text())["results"]
    good = (r["unique_id"] for r in results if r["status"] in ("success", "pass"))
    return sum(id.partition(".")[0] in kinds for id in good)
