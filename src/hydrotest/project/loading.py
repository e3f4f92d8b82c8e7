"""The details of how a run's rows join a table. All SQL here is in the project's dialect."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

BatchSize = Literal["hour", "day", "month", "year"]


class Manner(Struct, frozen=True, kw_only=True):
    """Where dbt's adapters, and the databases behind them, differ on the same config."""

    delete_alias: str | None = None
    """What the predicates of delete+insert call the table."""
    merges_by_name: bool = False
    """A merge writes only the columns that the batch has."""
    refuses_repeats: bool = False
    """A merge fails where two rows of the batch match one row of the table."""
    nulls_match: bool = False
    """A NULL in the key matches a NULL."""
    merges_versions: bool = False
    """A snapshot is written by a merge on the version's id, so no id is inserted twice."""


class Batches(Struct, frozen=True, kw_only=True):
    """A microbatch model runs once for each span of time. `strategy` writes each of them."""

    event_time: str
    size: BatchSize
    begin: datetime
    lookback: int
    strategy: str


class Partitions(Struct, frozen=True):
    """What insert_overwrite replaces: the `listed` values of `keys`, or else the batch's."""

    keys: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    keeps_null: bool = False
    """Rows whose key is NULL are never replaced."""


class Index(Struct, frozen=True, kw_only=True):
    """`definition` follows the table's name in CREATE INDEX. `values` are what it is on."""

    definition: str
    values: tuple[str, ...]
    unique: bool


class History(Struct, frozen=True, kw_only=True):
    """A snapshot's config. No `check` means every column; `open_end` stands in for a NULL end."""

    updated_at: str | None = None
    check: tuple[str, ...] = ()
    hard_deletes: str = "ignore"
    open_end: str | None = None
    id_column: str = "dbt_scd_id"
    updated_column: str = "dbt_updated_at"
    start_column: str = "dbt_valid_from"
    end_column: str = "dbt_valid_to"
    deleted_column: str = "dbt_is_deleted"

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that the snapshot adds to its query's."""
        always = (self.id_column, self.updated_column, self.start_column, self.end_column)
        return (*always, self.deleted_column) if self.hard_deletes == "new_record" else always
