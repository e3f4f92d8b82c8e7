"""The tables of a project."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from hydrotest.errors import NodeError
from hydrotest.project.loading import Batches, History, Index, Manner, Partitions
from hydrotest.project.templates import Context, Template
from hydrotest.sql.names import Relation
from hydrotest.sql.types import Column


class DeclaredColumn(Struct, frozen=True):
    """A column that the project's files describe. They need not describe all of a table's."""

    name: str
    type: str | None = None
    not_null: bool = False
    line: int | None = None


class Seed(Struct, frozen=True, kw_only=True):
    """A file of rows. With `dbt_types`, columns get the types and names that dbt gives them."""

    path: Path
    column_types: Mapping[str, str] = {}
    delimiter: str | None = None
    quote_columns: bool | None = None
    dbt_types: bool = False


class Program(Struct, frozen=True, kw_only=True):
    """How a Python model is called: as `model(dbt, session)`, or as `materialize()`.

    `refs` is keyed by package, name and version, as the code's `dbt.ref()` gives them, and
    `sources` by the two arguments of `dbt.source()`. `files` holds the SQL of the sources that are
    in files. `variables` gives the environment variables of one run.
    `read_project` fills in `root` and `interpreter`.
    """

    entry: Literal["model", "materialize"] = "model"
    refs: Mapping[tuple[str | None, str, str | None], Relation] = {}
    sources: Mapping[tuple[str, str], Relation] = {}
    files: Mapping[Relation, str] = {}
    variables: Callable[[Context], Mapping[str, str]] | None = None
    root: Path | None = None
    interpreter: str | None = None


class Materialization(Struct, frozen=True, kw_only=True):
    """How a query becomes a table.

    `kind` is view, table, ephemeral, incremental, snapshot, seed, script or a custom one's name.
    `strategy` is the one that the project's tool would use on the project's engine, its default
    filled in. `full_refresh` is `False` for a table that must never be rebuilt from nothing.
    """

    kind: str
    strategy: str | None = None
    unique_key: tuple[str, ...] = ()
    full_refresh: bool | None = None
    manner: Manner = Manner()
    batches: Batches | None = None
    partitions: Partitions = Partitions()
    history: History | None = None
    indexes: tuple[Index, ...] = ()
    added: tuple[Column, ...] = ()
    """Columns that the strategy adds to the query's, in DuckDB's types."""

    @property
    def continues(self) -> bool:
        """Whether a run builds on the table that the last run left."""
        return self.kind in ("incremental", "snapshot")

    @property
    def keeps_history(self) -> bool:
        """Whether the table holds rows that its inputs can no longer give."""
        builds_on = self.continues or self.kind == "script"
        return self.kind == "snapshot" or (builds_on and self.full_refresh is False)


class Node(Struct, frozen=True, kw_only=True):
    """What the graph holds and selectors pick.

    `id` is unique in the project, and the same on both sides of a change. `problem` is a fault that
    was found while reading, which costs only this node and its descendants.
    """

    id: str
    name: str
    file: str
    line: int | None = None
    package: str = ""
    fqn: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    tags: frozenset[str] = frozenset()
    owner: str | None = None
    problem: NodeError | None = None


class Table(Node, frozen=True, kw_only=True):
    """`relation` is the name that the project's own tool gives it in the environment.

    `properties_file` describes its `columns`. `key` is the declared one, if there is any.
    """

    relation: Relation
    columns: tuple[DeclaredColumn, ...] = ()
    properties_file: str | None = None
    key: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    config: Mapping[str, Any] = {}


class Source(Table, frozen=True, kw_only=True):
    """A table that the project reads. If the project also builds it, that is its parent.

    `fixture` is the file that stands in for it, in a run on fixtures.
    """

    source_name: str = ""
    complete: bool = False
    """Whether a contract says that `columns` are all that it has."""
    fixture: Seed | None = None
    unrun: str | None = None
    """A digest of the project's own work that fills it, where hydrotest cannot do that work."""


class Model(Table, frozen=True, kw_only=True):
    """A table that the project builds: a model, a snapshot or a seed.

    `config` is the resolved config, under dbt's names. `contract` says that `columns` are enforced.
    """

    body: Template | Seed
    materialization: Materialization
    language: Literal["sql", "python"] = "sql"
    program: Program = Program()
    pre_hooks: tuple[Template, ...] = ()
    post_hooks: tuple[Template, ...] = ()
    contract: bool = False
