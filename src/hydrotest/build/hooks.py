"""Hooks: each statement runs if the guard admits it, and is otherwise noted as skipped."""

from collections.abc import Iterable

from msgspec import Struct

from hydrotest.engines.session import Session
from hydrotest.errors import NodeError, RefusedError, TemplateGapError
from hydrotest.project import Context, Template
from hydrotest.sql.tokens import split


class SkippedHook(Struct, frozen=True):
    hook: Template
    reason: str


def run_hooks(hooks: Iterable[Template], session: Session, context: Context) -> list[SkippedHook]:
    skipped = []
    for hook in hooks:
        try:
            refusals = _run(hook, session, context)
        except NodeError as error:
            if isinstance(error, TemplateGapError):
                error.place_in_hook()
            raise error.introduce("a hook failed").at(hook.file) from None
        if refusals:
            skipped.append(SkippedHook(hook, refusals[0].message))
    return skipped


def _run(hook: Template, session: Session, context: Context) -> list[RefusedError]:
    try:
        sql = hook.render(context).sql
    except RefusedError as refusal:
        return [refusal]
    refusals = []
    for statement in split(sql, session.dialect):
        try:
            session.query(statement)
        except RefusedError as refusal:
            refusals.append(refusal)
    return refusals
