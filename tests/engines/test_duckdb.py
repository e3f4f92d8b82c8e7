"""DuckDB's files, and the keys of its profiles."""

import os
import signal
from threading import Timer

import duckdb
import pytest
from msgspec.structs import replace
from servers import Database

from hydrotest.engines import connect
from hydrotest.errors import GapError, UsageError
from hydrotest.project.environment import EMBEDDED
from hydrotest.redaction import without_secrets
from hydrotest.sql.names import Relation


def with_profile(**keys):
    return connect(replace(EMBEDDED, credentials=lambda: keys))


@pytest.mark.parametrize("name", ["main", "temp", "system"])
def test_a_file_may_have_a_name_that_duckdb_reserves(tmp_path, name):
    database = Database(str(tmp_path / f"{name}.duckdb"))
    database.sql("CREATE TABLE t AS SELECT 1 AS n")
    with database.connect() as engine:
        table = engine.name(engine.environment.complete(Relation.of("t")))
        assert engine.row(f"SELECT * FROM t, {table} AS u") == (1, 1)


def test_a_file_of_an_older_version_is_left_as_it_is(tmp_path):
    file = tmp_path / "old.duckdb"
    with duckdb.connect(file, config={"storage_compatibility_version": "v1.2.0"}) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
    before = file.read_bytes()
    with Database(str(file)).connect() as engine:
        engine.create(engine.scratch.temporary(), "SELECT * FROM t")
    assert file.read_bytes() == before


def test_a_huge_interval_is_a_gap(embedded):
    with pytest.raises(GapError, match="too large"):
        embedded.query("SELECT to_months(2000000000)")


def test_ctrl_c_stops_a_query(embedded):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    embedded.query("SELECT 1")
    Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        embedded.query("SELECT sum(hash(n)) FROM range(10000000000) AS r(n)")


def test_config_options_apply():
    with with_profile(config_options={"threads": 1, "access_mode": "read_only"}) as engine:
        assert engine.row("SELECT current_setting('threads')") == (1,)
    with pytest.raises(UsageError, match="no_such_option"):
        with_profile(config_options={"no_such_option": 1})


def test_secrets_last_for_the_run_and_are_never_shown():
    secret = {"type": "http", "bearer_token": "t0k'en-value", "persistent": True}
    secret |= {"scope": ["https://example.invalid"], "extra_http_headers": {"X-Team": "finance!"}}
    with with_profile(secrets=[secret]) as engine:
        found = engine.query("SELECT type, persistent, scope FROM duckdb_secrets()").rows
    assert found == [("http", False, ["https://example.invalid"])]
    assert "en-value" not in without_secrets("t0k'en-value")
