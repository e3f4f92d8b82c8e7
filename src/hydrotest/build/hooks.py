"""Hooks: each statement runs if the guard admits it, and is otherwise noted as skipped."""

import re
from collections.abc import Iterable

from msgspec import Struct

from hydrotest.engines.session import Session
from hydrotest.errors import NodeError, ProjectError, RefusedError, TemplateGapError
from hydrotest.project import Context, Template
from hydrotest.sql.names import Relation
from hydrotest.sql.references import references
from hydrotest.sql.tokens import split, tokenize

_NEEDS_TABLE = re.compile(
    r"(INSERT|UPDATE|DELETE|MERGE|TRUNCATE|CREATE (UNIQUE )?INDEX|ALTER TABLE .*? (ADD|DROP)) "
)


class SkippedHook(Struct, frozen=True):
    hook: Template
    reason: str


def run_hooks(
    hooks: Iterable[Template], session: Session, context: Context, view: Relation | None = None
) -> list[SkippedHook]:
    """`view` may be a table in scratch, but will be a view in the environment."""
    skipped = []
    for hook in hooks:
        try:
            refusals = _run(hook, session, context, view)
        except NodeError as error:
            if isinstance(error, TemplateGapError):
                error.place_in_hook()
            raise error.introduce("a hook failed").at(hook.file) from None
        if refusals:
            skipped.append(SkippedHook(hook, refusals[0].message))
    return skipped


def _run(
    hook: Template, session: Session, context: Context, view: Relation | None
) -> list[RefusedError]:
    try:
        sql = hook.render(context).sql
    except RefusedError as refusal:
        return [refusal]
    refusals = []
    for statement in split(sql, session.dialect):
        if view and _writes_to(view, statement, session):
            hint = "Make the model a table, or move the hook's work into its query."
            raise ProjectError(f"it writes to {view.name}, which is a view", hint=hint)
        try:
            session.query(statement)
        except RefusedError as refusal:
            refusals.append(refusal)
    return refusals


def _writes_to(table: Relation, sql: str, session: Session) -> bool:
    words = "".join(f"{token.key} " for token in tokenize(sql, session.dialect)[:12])
    return bool(_NEEDS_TABLE.match(words)) and any(
        found.role == "other" and session.target(found.relation) == session.target(table)
        for found in references(sql, session.dialect)
    )
