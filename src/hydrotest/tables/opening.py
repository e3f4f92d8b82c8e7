"""Addresses and data frames become tables, on as few engines as possible."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hydrotest.engines import ADAPTERS, Engine, Table, adapter, connect
from hydrotest.errors import UsageError
from hydrotest.project.environment import EMBEDDED, Environment
from hydrotest.sql.names import Relation
from hydrotest.tables.address import Address, parse_address
from hydrotest.tables.databases import (
    copied,
    environment_of,
    find_relation,
    may_read_elsewhere,
    named_table,
    query_table,
    readable,
)
from hydrotest.tables.decoding import Spare, spare_files
from hydrotest.tables.files import find_files, format_of, parquet_sql, read_texts
from hydrotest.tables.guessing import Guesser
from hydrotest.tables.json_lines import read_alike
from hydrotest.tables.options import FileOptions
from hydrotest.tables.readings import duckdb_type
from hydrotest.tables.texts import Texts, create_tables


@contextmanager
def open_tables(
    sources: Sequence[object],
    *,
    environment: Callable[[str], Environment],
    root: Path | None = None,
    options: FileOptions = FileOptions(),  # noqa: B008 (frozen)
) -> Iterator[list[Table]]:
    """`environment` finds one by name, and is called only for an address that has one. Such an
    environment's own files, like a key, are named from `root`.

    Parquet files and databases are read in place. Anything else is loaded into scratch.
    """
    with ExitStack() as stack:
        with spare_files() as spare:
            tables = _Opener(stack, options, spare, root).open(sources, environment)
        yield tables


class _Opener:
    def __init__(
        self, stack: ExitStack, options: FileOptions, spare: Spare, root: Path | None
    ) -> None:
        self._stack, self._options, self._spare, self._root = stack, options, spare, root
        self._named: dict[str, Environment] = {}
        self._engines: list[Engine] = []

    def open(self, sources: Sequence[object], named: Callable[[str], Environment]) -> list[Table]:
        addresses = {
            index: parse_address(os.fspath(source))
            for index, source in enumerate(sources)
            if isinstance(source, str | os.PathLike)
        }
        names = dict.fromkeys(a.place for a in addresses.values() if a.kind == "environment")
        self._named = {name: named(name) for name in names}
        tables: dict[int, Table] = {}
        texts: dict[int, list[Texts]] = {}
        # A query needs an engine on its own database, which anything else can then share.
        for index, address in sorted(addresses.items(), key=lambda item: not item[1].is_query):
            if address.kind == "environment":
                tables[index] = self._in_database(address, self._named[address.place])
            elif address.kind == "database":
                tables[index] = self._in_database(address, environment_of(address))
        for index, source in enumerate(sources):
            if index not in addresses:
                tables[index] = self._frame(source)
            elif index not in tables:
                found = self._files(addresses[index])
                if isinstance(found, Table):
                    tables[index] = found
                else:
                    texts[index] = found
        if texts:
            tables |= self._load(texts, addresses, list(tables.values()))
        return [tables[index] for index in range(len(sources))]

    def _connect(self, environment: Environment) -> Engine:
        root = self._root if environment in self._named.values() else None
        self._engines.append(self._stack.enter_context(connect(environment, root=root)))
        self._engines[-1].pin()
        return self._engines[-1]

    def _duckdb(self, environment: Environment = EMBEDDED) -> Engine:
        """The one DuckDB, which is opened on the first environment that asks for it."""
        local = (e for e in self._engines if e.environment.engine == EMBEDDED.engine)
        return next(local, None) or self._connect(environment)

    def _in_database(self, address: Address, environment: Environment) -> Table:
        engine = next((e for e in self._engines if _same(e.environment, environment)), None)
        if engine:
            return _on_own_engine(engine, address)
        if environment.engine != EMBEDDED.engine:
            return _on_own_engine(self._connect(environment), address)
        engine = self._duckdb(environment)
        if engine.environment is environment:
            return _on_own_engine(engine, address)
        if not address.is_query:
            relation = find_relation(engine, environment, address)
            if not may_read_elsewhere(engine, relation):
                return named_table(engine, relation, address)
        # Here its names would mean the other file's tables, so it runs alone and is copied.
        with connect(environment) as alone:
            return copied(_on_own_engine(alone, address), engine)

    def _frame(self, data: object) -> Table:
        from hydrotest.tables.frames import to_arrow

        if is_spark_frame(data):
            return self._spark_frame(data)
        engine = self._duckdb()
        relation = engine.scratch.temporary("frame")
        engine.load(relation, to_arrow(data))
        return Table(engine, engine.name(relation), type(data).__name__)

    def _spark_frame(self, frame: Any) -> Table:
        place = Environment(name="DataFrame", engine="spark", database=None, schema="default")
        spark, session = adapter(place, ADAPTERS), frame.sparkSession
        engine: Any = next((e for e in self._engines if getattr(e, "session", 0) is session), None)
        if engine is None:
            engine = self._stack.enter_context(spark(place, root=None, keep=False, session=session))
            self._engines.append(engine)
        table: Table = engine.view(frame)
        return table

    def _files(self, address: Address) -> Table | list[Texts]:
        paths, engine = find_files(address.place), self._duckdb()
        format = format_of(paths[0])
        if address.inside and format != "workbook":
            raise UsageError(f'{address.place} is one table, so "#{address.inside}" names nothing')
        if format == "parquet":
            return readable(Table(engine, f"(SELECT * FROM {parquet_sql(paths)})", address.label))
        return [
            read_texts(engine, str(path), path, address.inside, self._options, self._spare)
            for path in paths
        ]

    def _load(
        self, texts: dict[int, list[Texts]], addresses: dict[int, Address], typed: list[Table]
    ) -> dict[int, Table]:
        types = {
            column.name.lower(): type
            for table in typed
            for column in table.columns()
            if column.type and (type := duckdb_type(column.type, table.engine.dialect))
        }
        engine = self._duckdb()
        homes: dict[int, Relation] = {index: engine.scratch.temporary("file") for index in texts}
        files = [file for parts in texts.values() for file in parts]
        if not typed:
            read_alike(files)
        guess = Guesser(files, self._options, types)
        create_tables(engine, {homes[index]: texts[index] for index in texts}, guess)
        return {
            index: Table(engine, engine.name(home), _label(addresses[index], texts[index]))
            for index, home in homes.items()
        }


def is_spark_frame(data: object) -> bool:
    return type(data).__module__.startswith("pyspark.") and hasattr(data, "sparkSession")


def _on_own_engine(engine: Engine, address: Address) -> Table:
    if address.is_query:
        return query_table(engine, address)
    return named_table(engine, find_relation(engine, engine.environment, address), address)


def _same(first: Environment, second: Environment) -> bool:
    return (
        first.engine == second.engine
        and first.credentials() == second.credentials()
        and (first.schema == second.schema)
    )


def _label(address: Address, files: list[Texts]) -> str:
    """Whoever reads the report sees which lines were not compared."""
    notes = dict.fromkeys(note for file in files for note in file.notes)
    return f"{address.label} ({', '.join(notes)})" if notes else address.label
