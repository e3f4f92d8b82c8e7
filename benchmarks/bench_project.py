"""validate, unit, build and ci on a 200-model project, beside dbt 2 and dbt-core."""

import json
import shutil
from functools import partial
from pathlib import Path

from dbt_peers import both_runs, dbt2, dbt_core, first, hydrotest, passes, twice
from harness import Command, commit, race, run
from shop import write_shop

KINDS = {
    "unit": ("unit_test",),
    "build": ("model", "seed"),
    "check": ("test",),
}
EDITED = "int_053"


def main(folder: Path) -> None:
    ours, rust, core = (folder / name for name in ("hydrotest", "dbt 2", "dbt-core"))
    for copy in (ours, rust, core):
        write_shop(copy)

    def agree(layers: list[str], name: str, output: str, _: str) -> bool:
        passed = [r for r in json.loads(output)["results"] if r["status"] == "passed"]
        models = [r for r in passed if r["layer"] != "validate" or r["file"].endswith(".sql")]
        if layers == ["validate"]:
            return len(models) == len(list(rust.glob("target/compiled/shop/models/[!u]*.sql")))
        counts = {layer: sum(r["layer"] == layer for r in models) for layer in layers}
        return counts == {layer: passes(folder / name, *KINDS[layer]) for layer in layers}

    everything = partial(agree, ["unit", "build", "check"])
    run(dbt2(rust, "build", "--exclude", "test_type:unit"))  # its unit tests need the tables
    build = first(hydrotest(ours, "build"))
    race("`build`, first run", build, {"dbt 2": first(dbt2(rust, "build"))}, everything)
    from_nothing = first(dbt_core(core, "build"), "shop.duckdb")
    race("`build`, first run", build, {"dbt-core": from_nothing}, everything, runs=1)
    both_runs(
        "`validate`, beside `compile`",
        hydrotest(ours, "validate"),
        dbt2(rust, "compile"),
        partial(agree, ["validate"]),
    )
    unit_tests = dbt2(rust, "test", "--select", "test_type:unit")
    both_runs("`unit`", hydrotest(ours, "unit"), unit_tests, partial(agree, ["unit"]))

    shutil.copy(core / "shop.duckdb", ours)
    both_runs(
        "`ci` after one edit, beside a slim build of each side",
        hydrotest(ours, "ci", "--env", "ci", "--defer", "prod"),
        _slim_builds(ours, rust),
        partial(agree, ["build", "check"]),
    )


def _slim_builds(ours: Path, rust: Path) -> Command:
    """Edit one model, and return the command by which dbt 2 builds it and its children twice."""
    run(dbt2(rust, "compile", "--target-path", "state"))
    commit(ours)
    for copy in (ours, rust):
        model = copy / "models" / f"{EDITED}.sql"
        model.write_text(
            model.read_text().replace("max_amount, 0)", "max_amount, 0) + (a.id > 9)::int")
        )
    slim = ("build", "--target", "ci", "--select", f"{EDITED}+", "--defer", "--state", "state")
    return twice(dbt2(rust, *slim))
