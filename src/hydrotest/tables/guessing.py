"""Choosing readings for the columns of files that are opened together.

Columns of one name are judged together, so that equal text stays equal and different text stays
different: if one of them is text, all are. A column takes the type of its namesake in a typed
table wherever that loses nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from hydrotest.sql.types import kind_of
from hydrotest.tables import numbers, times
from hydrotest.tables.options import FileOptions
from hydrotest.tables.readings import NULL_WORDS, TEXT, VALUE, Reading, all_match, matches, sql_text
from hydrotest.tables.texts import Field, Readings, Texts

_Choice = TypeVar("_Choice", bound=str)

_PADDING = " \t\u00a0"
_BLANK_IS_NULL = f"nullif({VALUE}, '')"
_TRIMMED = f"trim({VALUE}, '{_PADDING}')"
_LOOSE = f"CASE WHEN {_TRIMMED} NOT IN ({', '.join(map(sql_text, NULL_WORDS))}) THEN {_TRIMMED} END"
_BOOLEAN = "(?i:true|false)"
_ANY_BOOLEAN = "(?i:true|false|t|f|yes|no|y|n|1|0)"


class Guesser:
    """`types` are DuckDB's names for the typed tables' columns, by lower-case name."""

    def __init__(
        self, files: Sequence[Texts], options: FileOptions, types: Mapping[str, str] = {}
    ) -> None:
        self._files, self._options, self._types = files, options, types
        self._file_of = {field: file for file in files for field in file.fields}

    def __call__(self) -> Readings:
        fields = [field for field in self._file_of if not field.fixed]
        self._values = {field: _values(field) for field in fields}
        self._marks = {f: numbers.possible_marks(self._values[f]) for f in fields}
        self._orders = {f: times.possible_orders(self._values[f]) for f in fields}
        groups: dict[object, list[Field]] = defaultdict(list)
        for field in fields:
            groups[field.name.lower() or field].append(field)
        fixed = {field: field.fixed for field in self._file_of if field.fixed}
        readings = {field: Reading(type) for field, type in fixed.items()}
        types = {field.name.lower(): type for field, type in fixed.items()} | dict(self._types)
        for group in groups.values():
            readings |= self._read(group, types.get(group[0].name.lower()))
        return readings

    def _read(self, group: list[Field], wanted: str | None) -> dict[Field, Reading]:
        is_text = kind_of(wanted, "duckdb") == "text" or any(f.misfit is not None for f in group)
        if not (wanted or any(field.sample for field in group)):
            return dict.fromkeys(
                group, Reading(check="false", clean=VALUE if group[0].name else _LOOSE)
            )
        filled = [field for field in group if field.sample]
        is_text |= not wanted and len(filled) > 1 and all(f.is_stored_as_text for f in filled)
        typed = None if is_text else self._typed(group, wanted)
        if typed:
            return {f: replace(r, clean=self._clean(f)) for f, r in typed.items()}
        # A file that quotes every field writes NULL as "", so "" must mean that in the other too.
        is_blank_null = any(file.quotes_all for file in self._files)
        return dict.fromkeys(group, Reading(clean=_BLANK_IS_NULL) if is_blank_null else TEXT)

    def _clean(self, field: Field) -> str:
        if field.only:
            return VALUE
        return _BLANK_IS_NULL if field.sample == self._values[field] else _LOOSE

    def _typed(self, group: list[Field], wanted: str | None) -> dict[Field, Reading] | None:
        values = [value for field in group for value in self._values[field]]
        formats = {field.only for field in group if self._values[field]}
        if not values:
            return dict.fromkeys(group, Reading(wanted, "false")) if wanted else None
        spelling = _ANY_BOOLEAN if wanted == "BOOLEAN" else _BOOLEAN
        if formats == {None} and all_match(spelling, values):
            return dict.fromkeys(group, Reading("BOOLEAN", matches(spelling)))
        if "time" not in formats and all(self._marks[field] for field in group):
            return self._numbers(group, wanted)
        if all(self._orders[field] for field in group):
            return self._times(group, values, wanted)
        kind = kind_of(wanted, "duckdb")
        if wanted and (
            kind in ("time", "interval", "json", "nested", "binary") or wanted == "UUID"
        ):
            check = f"CAST(TRY_CAST({VALUE} AS {wanted}) AS VARCHAR) = {VALUE}"
            return dict.fromkeys(group, Reading(wanted, check))
        return None

    def _numbers(self, group: list[Field], wanted: str | None) -> dict[Field, Reading] | None:
        marks = {field: self._mark(field) for field in group}
        doubts = {f: numbers.mark_doubt(self._values[f]) for f in group if not marks[f]}
        parsed = [numbers.parse(v, marks[f] or ".") for f in group for v in self._values[f]]
        if (type := numbers.number_type(parsed, wanted)) is None:
            return None
        readings = {f: numbers.number_reading(self._values[f], marks[f], type) for f in group}
        if type == "DOUBLE" != wanted:
            readings = {f: numbers.without_loss(reading) for f, reading in readings.items()}
        return readings | {f: numbers.undecided(doubt) for f, doubt in doubts.items() if doubt}

    def _mark(self, field: Field) -> str | None:
        file = self._file_of[field]
        if len(self._marks[field]) == 1:
            return self._marks[field]
        if file.delimiter is None:
            return "."
        if mark := _agreed([file], self._marks.get):
            return mark
        alike = [other for other in self._files if other.delimiter == file.delimiter]
        has_comma = any("," in value for value in self._values[field])
        usual = None if has_comma or file.delimiter == ";" else "."
        if usual and file.delimiter == "," and len(alike) < len(self._files):
            return usual  # --decimal is meant for the other file
        return self._options.decimal or _agreed(alike, self._marks.get) or usual

    def _times(
        self, group: list[Field], values: list[str], wanted: str | None
    ) -> dict[Field, Reading] | None:
        type = times.time_type(values, wanted)
        stated = {True: times.ORDERS[0], False: times.ORDERS[1], None: None}[
            self._options.day_first
        ]
        is_unsure = times.has_short_year(values) and not stated
        if type is None or (is_unsure and kind_of(wanted, "duckdb") not in ("date", "timestamp")):
            return None
        readings = {}
        for field in group:
            own = self._values[field]
            order = None if is_unsure else self._order(field, stated)
            readings[field] = (
                times.time_reading(own, order, type)
                if order
                else times.undecided(times.order_doubt(own), own, type)
            )
        return readings

    def _order(self, field: Field, stated: times.Order | None) -> times.Order | None:
        if len(self._orders[field]) == 1:
            return self._orders[field][0]
        own_file = _agreed([self._file_of[field]], self._dated_orders)
        return own_file or stated or _agreed(self._files, self._dated_orders)

    def _dated_orders(self, field: Field) -> Sequence[times.Order] | None:
        orders = self._orders.get(field)
        return orders if orders and not times.has_short_year(self._values[field]) else None


def _values(field: Field) -> set[str]:
    """The sample as a column that is not text sees it."""
    if field.only:
        return field.sample
    return {value.strip(_PADDING) for value in field.sample}.difference(NULL_WORDS)


def _agreed(
    files: Iterable[Texts], possible: Callable[[Field], Sequence[_Choice] | None]
) -> _Choice | None:
    """The one choice that the files' columns show, where they show just one."""
    found = (possible(field) or () for file in files for field in file.fields)
    shown = {choices[0] for choices in found if len(choices) == 1}
    return shown.pop() if len(shown) == 1 else None
