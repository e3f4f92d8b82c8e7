"""Checks as people write them, on columns whose names and types could mislead an engine."""

import psycopg
import pyarrow as pa
import pytest
import yaml

import hydrotest
from hydrotest.errors import UsageError

DATA = pa.table({"code": ["1", "01", "x"], "n": [4, 5, 0], "x": [1.0, float("nan"), None]})


def checked(entry):
    return hydrotest.check(DATA, [yaml.safe_load(entry)]).results[0]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("accepted_values: {column: code, values: [1, x]}", "code is not one of 1, x in 1 of 3"),
        ("range: {column: n, max: '4.5'}", "n is above 4.5 in 1 of 3"),
        ("range: {column: x, min: 0}", "x is NaN or below 0 in 1 of 3"),
        ("{not_null: x, where: n < 5, threshold: under 50%}", "not under the threshold of 50%"),
    ],
)
def test_no_conversion_lets_a_bad_value_pass(entry, message):
    assert message in checked(entry).message


def test_a_time_in_the_future_is_not_simply_fresh():
    found = checked('freshness: {column: "make_date(9000, 1, 1)", within: 1d}')
    assert found.status == "warned" and "in the future" in found.message


def test_a_count_with_nothing_to_compare_it_with_is_told_of_expect():
    assert "expect: 0" in checked("sql: select count(*) from data where n < 0").hint


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("range: {column: n, min: 0, where: n > 1}", 'beside "range"'),
        ("range: {column: n, max: now()}", "expression:"),
        ("{not_null: n, severity: warn}", "on_fail"),
        ("{sql: select 1, equals: 1}", "expect"),
        ("regex: {column: code, regex: a}", '"pattern"'),
        ("sql: select * from {{ ref('data') }}", "by its name alone"),
    ],
)
def test_a_near_miss_is_told_the_right_spelling(entry, words):
    with pytest.raises(UsageError) as raised:
        checked(entry)
    assert words in raised.value.hint


def test_a_column_of_postgres_matches_in_any_case(folder, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            """create table cased as
            select * from (values (1, 'a'), (1, null), (null, 'b')) t("Mixed", sku)"""
        )
    link = "relationship: {column: Mixed, to: cased.MIXED}"
    checks = f"[not_null: [Mixed, SKU], unique: mixed, {link}]"
    settings = f"environments: {{prod: {{url: '{postgres_url}'}}}}\n"
    folder.write({"hydrotest.yml": settings + f"tables: {{cased: {{checks: {checks}}}}}"})
    results = folder.run("check").find(layer="check")
    assert sorted(r["failing_rows"] for r in results) == [0, 1, 1, 2]
    assert folder.run("validate --env prod").code == 0
