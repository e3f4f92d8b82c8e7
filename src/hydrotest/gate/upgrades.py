"""What becomes of a table that a run adds to or refills, when its columns change."""

from functools import partial

from hydrotest.build.side import Side
from hydrotest.project import Model, Project
from hydrotest.results import Result
from hydrotest.results.diff import SchemaDiff
from hydrotest.sql.names import Relation
from hydrotest.sql.widening import holds

_WAYS_OUT = "Set dbt's on_schema_change, or plan a full refresh of this model"
_ALTER = "A snapshot is never rebuilt, so plan to alter its table"


def reseeding(
    before: Model, model: Model, schema: SchemaDiff, project: Project, *, accepted: bool
) -> Result | None:
    """`dbt seed` empties the table that stands, and fills it again."""
    if before.relation != model.relation or before.materialization.kind == "ephemeral":
        return None
    result = partial(project.result, model, "build")
    if before.materialization.kind == "view":
        message = "`dbt seed` cannot replace the view that stands in its place"
        hint = _planning("Plan to drop that view", accepted)
        return result("warned" if accepted else "paused", message=message, hint=hint)
    if schema.reordered and project.dialect == "duckdb" and not model.materialization.full_refresh:
        message = "its columns move, and `dbt seed` fills the existing table's by position"
        return result("warned", message=message, hint="Plan a run with --full-refresh.")
    return None


def upgrade(
    before: Model, model: Model, base: Side, head: Side, *, accepted: bool
) -> Result | None:
    """One run of the new code on the base's table. Both sides must be built."""
    start = base.session.target(before.relation)
    was_stored = before.materialization.kind in ("table", "incremental", "snapshot")
    is_kept = was_stored and before.relation == model.relation
    if not (model.materialization.continues and is_kept and isinstance(start, Relation)):
        return None
    way_out = _ALTER if model.materialization.kind == "snapshot" else _WAYS_OUT
    outcome = head.run_on(model, start)
    if error := outcome.error:
        error.introduce("its first run on the existing table would fail")
        error.hint = _planning(way_out, accepted)
        return head.project.fault(model, "build", error, "warned" if accepted else "paused")
    there = {c.name.lower(): c for c in outcome.session.table(model.relation).columns()}
    wanted, dialect = head.table(model.id).columns(), head.session.engine.dialect
    losses = []
    if lacking := [c.name for c in wanted if c.name.lower() not in there]:
        losses.append(f"will not add {', '.join(lacking)} to the existing table")
    for column in wanted:
        old = there.get(column.name.lower(), column).type
        if old and column.type and old != column.type and not holds(old, column.type, dialect):
            losses.append(f"will convert {column.name} to the existing {old}")
    if not losses:
        return None
    message = f"incremental runs {', and '.join(losses)}"
    return head.project.result(model, "build", "warned", message=message, hint=f"{way_out}.")


def _planning(way_out: str, accepted: bool) -> str:
    return f"{way_out}{'' if accepted else ' and pass --allow-untested'}."
