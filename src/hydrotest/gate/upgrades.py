"""What becomes of an incremental table or a snapshot that stands, when its columns change."""

from hydrotest.build.side import Side
from hydrotest.project import Model
from hydrotest.results import Result
from hydrotest.sql.names import Relation
from hydrotest.sql.widening import holds

_WAYS_OUT = "Set dbt's on_schema_change, or plan a full refresh of this model"
_ALTER = "A snapshot is never rebuilt, so plan to alter its table"


def upgrade(model: Model, base: Side, head: Side, *, accepted: bool) -> Result | None:
    """One run of the new code on the base's table. Both sides must be built."""
    before = base.project.models[model.id]
    start = base.session.target(before.relation)
    was_stored = before.materialization.kind in ("table", "incremental", "snapshot")
    is_kept = was_stored and before.relation == model.relation
    if not (model.materialization.continues and is_kept and isinstance(start, Relation)):
        return None
    way_out = _ALTER if model.materialization.kind == "snapshot" else _WAYS_OUT
    outcome = head.run_on(model, start)
    if error := outcome.error:
        error.introduce("its first run on the existing table would fail")
        error.hint = f"{way_out}{'' if accepted else ' and pass --allow-untested'}."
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
