"""JSON Lines, and JSON arrays of objects."""

import glob
import math
from pathlib import Path

import msgspec

from hydrotest.engines import Engine
from hydrotest.engines.duckdb_version import is_duckdb_1
from hydrotest.errors import SqlError
from hydrotest.sql.names import quote
from hydrotest.sql.types import kind_of
from hydrotest.tables.decoding import Spare
from hydrotest.tables.faults import FileError
from hydrotest.tables.readings import sql_text
from hydrotest.tables.texts import Field, Texts

_SAMPLE_ROWS = 1000
_ALL_ROWS = (
    "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0,"
    " dateformat = 'iso', timestampformat = 'iso'"
)


def read_json(engine: Engine, label: str, path: Path, spare: Spare) -> Texts:
    """DuckDB finds the keys and the nested types. Numbers and strings are read as text."""
    path = _without_byte_order_mark(path, spare)
    file = sql_text(glob.escape(str(path.absolute())))
    reader = (
        f"read_json({file}, records = true, hive_partitioning = false, compression = 'uncompressed'"
    )
    try:
        columns = engine.describe(f"SELECT * FROM {reader}, {_ALL_ROWS})")
        fields, read_as = [], []
        for column in columns:
            field, type = _field(engine, f"{reader}, {_ALL_ROWS})", column.name, column.type)
            fields.append(field)
            read_as.append(f"{sql_text(column.name)}: {sql_text(type)}")
        sql = f"{reader}, columns = {{{', '.join(read_as)}}})"
        _refuse_twins(fields)
        _take_sample(engine, sql, [field for field in fields if not field.fixed])
    except SqlError as error:
        raise _placed(path, error) from None
    return Texts(label, sql, fields, size=path.stat().st_size)


def _field(engine: Engine, inferred: str, name: str, type: str | None) -> tuple[Field, str]:
    """A column, and the type in which DuckDB is to read it."""
    sql = quote(name, "duckdb")
    kind = kind_of(type, "duckdb")
    if type is None or kind in ("text", "date", "time", "timestamp") or type == "UUID":
        return Field(name, sql, only="time"), "VARCHAR"
    if kind not in ("integer", "float"):
        return Field(name, sql, fixed=type), type
    if kind == "float" and (exact := _exact_type(engine, inferred, sql)):
        digits = f"rtrim(rtrim(CAST({sql} AS VARCHAR), '0'), '.')"
        return Field(name, digits, only="number"), exact
    return Field(name, sql, only="number"), "VARCHAR"


def _exact_type(engine: Engine, inferred: str, column: str) -> str | None:
    """Read as text, a fraction passes through a double. Read as a decimal, it keeps its digits."""
    if is_duckdb_1():  # It makes the decimal from a double, so that 0.5 would gain digits.
        return None
    low, high = engine.row(
        f"SELECT min(abs(nullif({column}, 0))), max(abs({column})) FROM {inferred}"
    )
    if not low or not math.isfinite(high):
        return None
    scale = 36 - max(math.floor(math.log10(high)), 0)
    return f"DECIMAL(38,{scale})" if scale >= 17 - min(math.log10(low), 0) else None


def _refuse_twins(fields: list[Field]) -> None:
    """DuckDB renames the second of "id" and "ID" to "ID_1", and would then not find that key."""
    names = {field.name.lower(): field.name for field in fields}
    for field in fields:
        stem = field.name.removesuffix("_1")
        if names.get(stem.lower(), stem) != stem:
            raise FileError(
                f'the keys "{names[stem.lower()]}" and "{stem}" differ only in case',
                hint="Column names match in any case. Spell the key one way.",
            )


def _take_sample(engine: Engine, sql: str, fields: list[Field]) -> None:
    if fields:
        columns = ", ".join(field.sql for field in fields)
        for row in engine.query(f"SELECT {columns} FROM {sql} LIMIT {_SAMPLE_ROWS}").rows:
            for field, value in zip(fields, row, strict=True):
                field.sample.update(() if value is None else (value,))


def _without_byte_order_mark(path: Path, spare: Spare) -> Path:
    with path.open("rb") as file:
        start = file.read(4096)
        if not start.strip():
            raise FileError("the file is empty", hint="With no rows, JSON names no columns.")
        if not start.startswith(b"\xef\xbb\xbf"):
            return path
        with (copy := spare()).open("wb") as target:
            target.write(start[3:])
            target.writelines(file)
    return copy


def _placed(path: Path, error: SqlError) -> FileError:
    hint = "Each line must be one JSON object, with no comments and no comma after it."
    with path.open(encoding="utf-8") as file:
        for line, text in enumerate(file, 1):
            if line == 1 and text.lstrip().startswith("["):
                break
            try:
                if text.strip():
                    msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            except msgspec.MsgspecError:
                message = "this line is not a JSON object: {value}"
                return FileError(message, value=text.strip(), line=line, hint=hint)
    return FileError("the file is not a list of JSON objects: {value}", value=error.message)
