"""Seeds: a project's files of rows."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import file_digest, sha256
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from hydrotest.cache import recall, remember
from hydrotest.engines import Engine, connect
from hydrotest.engines.base import DEFAULT_TERMS
from hydrotest.errors import ProjectError, SqlError
from hydrotest.project.nodes import Seed
from hydrotest.project.templates import Rows
from hydrotest.sql.names import Relation, unquoted
from hydrotest.sql.types import Column, cast, translate_type
from hydrotest.tables.decoding import COMPRESSIONS, spare_files
from hydrotest.tables.faults import FileError
from hydrotest.tables.files import format_of, reading
from hydrotest.tables.seed_file import SeedFile

_columns: dict[object, tuple[Column, ...]] = {}


class SeedError(ProjectError):
    def __init__(self, cause: FileError) -> None:
        super().__init__(cause.message, line=cause.line, hint=cause.seed_hint)
        self._public = cause.public_message

    @property
    def public_message(self) -> str:
        return self._public


def seed_columns(seed: Seed, dialect: str, engine: Engine | None = None) -> tuple[Column, ...]:
    """In DuckDB's types. `dialect` is the one in which the seed's `column_types` are written.

    `engine` spares starting one for a large file, if it reads files just as a new one would.
    """
    with _faults():
        status = seed.path.stat()
    key = (seed.path, status.st_mtime_ns, status.st_size, _options(seed), dialect)
    if key not in _columns:
        _columns[key] = _recalled_columns(seed, dialect, engine)
    return _columns[key]


def _recalled_columns(seed: Seed, dialect: str, engine: Engine | None) -> tuple[Column, ...]:
    with _faults(), seed.path.open("rb") as content:
        digest = file_digest(content, sha256).digest()
    key = repr(("seed", replace(seed, path=Path(seed.path.name)), digest, dialect))
    if stored := recall(key):
        return msgpack.decode(stored, type=tuple[Column, ...])
    is_plain = engine and engine.reads_files and engine.binding_terms() == DEFAULT_TERMS
    with _opened(seed, dialect, engine if is_plain else None) as file:
        columns = file.columns()
    remember(key, msgpack.encode(columns))
    return columns


def as_stored(seed: Seed, columns: Iterable[Column], dialect: str) -> tuple[Column, ...]:
    """With the names that an engine of `dialect` gives them."""
    return tuple(
        c if seed.quote_columns else Column(unquoted(c.name, dialect), c.type) for c in columns
    )


def load_seed(engine: Engine, relation: Relation, seed: Seed, dialect: str) -> int:
    """Create the seed's table, and return how many rows it has."""
    with _opened(seed, dialect, engine if engine.reads_files else None) as file:
        if engine.reads_files:
            file.create(relation)
        else:
            _upload(seed, file, engine, relation, dialect)
    return int(engine.row(f"SELECT count(*) FROM {engine.name(relation)}")[0])


def seed_rows(seed: Seed, dialect: str) -> Rows:
    """In DuckDB's types."""
    with connect() as local:
        table = local.scratch.temporary("seed")
        load_seed(local, table, seed, dialect)
        return local.query(f"SELECT * FROM {local.name(table)}")


def seed_digest(seed: Seed) -> str:
    """Changes when the table may have. Line endings and a final newline are no change."""
    with _faults():
        content = seed.path.read_bytes()
    is_packed = seed.path.suffix.lower() in COMPRESSIONS
    if format_of(seed.path) in ("delimited", "json") and not is_packed:
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        content = content.replace(b"\r", b"\n").removesuffix(b"\n")
    digest = sha256(repr(_options(seed)).encode())
    digest.update(content)
    return digest.hexdigest()


def _options(seed: Seed) -> tuple[object, ...]:
    types = tuple(sorted(seed.column_types.items()))
    return types, seed.delimiter or ",", seed.quote_columns is not False, seed.dbt_types


@contextmanager
def _faults() -> Iterator[None]:
    try:
        with reading(""):
            yield
    except FileError as error:
        raise SeedError(error) from None


@contextmanager
def _opened(seed: Seed, dialect: str, engine: Engine | None) -> Iterator[SeedFile]:
    """With no `engine`, an embedded one is started if it turns out to be needed."""
    with _faults(), spare_files() as spare, ExitStack() as stack:
        yield SeedFile(seed, dialect, spare, lambda: engine or stack.enter_context(connect()))


def _upload(seed: Seed, file: SeedFile, engine: Engine, relation: Relation, dialect: str) -> None:
    """For an engine that cannot read our files. It makes the declared types itself, from text."""
    local, staged = file.engine.scratch.temporary("seed"), engine.scratch.temporary("seed")
    declared = file.create_uncast(local)
    columns, sent, found = [], [], file.engine.columns(local)
    for column, stored in zip(found, as_stored(seed, found, engine.dialect), strict=True):
        name, type = engine.quote(stored.name), declared.get(column.name)
        sent.append(f"{file.engine.quote(column.name)} AS {file.engine.quote(stored.name)}")
        type = type and (translate_type(type, dialect, engine.dialect) or type)
        columns.append(f"{cast(name, type, engine.dialect)} AS {name}" if type else name)
    rows = file.engine.batches(f"SELECT {', '.join(sent)} FROM {file.engine.name(local)}")
    engine.load(staged if declared else relation, rows)
    if declared:
        try:
            engine.create(relation, f"SELECT {', '.join(columns)} FROM {engine.name(staged)}")
        except SqlError:
            file.refuse_misfits()
            raise
        finally:
            engine.drop(staged)
