import json
import sys
from datetime import date
from decimal import Decimal

import pytest
from msgspec.structs import replace

from hydrotest.errors import ProjectError

READS = "def model(dbt, session):\n    rows = dbt.source('raw', 't')\n"
PARENT = {"models/numbers.sql": "select 1 as n"}


def python(bench, body):
    return bench.model(f"{READS}    {body}\n    return rows\n", file="models/m.py")


def model(*lines):
    return {"models/m.py": "\n    ".join(("def model(dbt, session):", *lines))}


@pytest.mark.parametrize(
    "result",
    [
        "rows",
        "rows.df()",
        "rows.pl()",
        "rows.to_arrow_table()",
        "__import__('duckdb').from_df(rows.df())",
    ],
)
def test_each_kind_of_result(bench, result):
    assert python(bench, f"return {result}").run("(1, 'a'), (2, null)") == [(1, "a"), (2, None)]


def test_an_incremental_run_sees_its_own_table(native):
    bench, adapter = native
    code = f"""{READS}    dbt.config(materialized='incremental')
    seen = f'(select count(*) from {{dbt.this}})' if dbt.is_incremental else '0'
    return rows.project(f'id + {{seen}} as id, v')
"""
    bench.model(code, adapter, "models/m.py").run("(1, 1.2345), (2, null)")
    assert bench.run("(1, 0.5)") == [(1, Decimal("1.2345")), (2, None), (3, Decimal("0.5"))]


def test_a_number_that_no_decimal_holds_is_still_a_number(native):
    bench, adapter = native
    bench.model(f"{READS}    return rows.project('v * 2 as v')", adapter, "models/m.py")
    assert bench.run("(1, 1e50)") == [(2e50,)]


def test_types_survive_both_ways(bench):
    values = (
        "(123456789012345678901234567890::hugeint, uuid '00000000-0000-0000-0000-000000000001',"
        " '{}'::json, interval 1 month, 1.50, [date '2030-01-01'], timestamp_ns '2030-01-01')"
    )
    rows = python(bench, "return rows").run(values, "a, b, c, d, e, f, g")
    given = bench.session.table(bench.source.relation)
    assert bench.engine.columns(bench.home) == given.columns()
    assert rows == bench.engine.query(f"FROM {given.sql}").rows


def test_materialize_gathers_what_it_yields(bench):
    code = """
        import datetime, os, pandas
        def model(dbt, session): return
        def materialize():
            yield {"id": 1}
            yield [{"id": 2, "day": datetime.date.fromisoformat(os.environ["BRUIN_END_DATE"])}]
            yield pandas.DataFrame({"id": [3]})
    """
    bench.model(code, file="models/m.py")
    program = replace(
        bench.node.program,
        entry="materialize",
        variables=lambda context: {"BRUIN_END_DATE": f"{context.clock:%F}"},
    )
    bench.node = replace(bench.node, program=program)
    assert bench.run("(0, 0)", day=5) == [(1, None), (2, date(2030, 1, 5)), (3, None)]


@pytest.mark.parametrize(
    ("body", "words", "line"),
    [
        ("return None", "returned NoneType, not a table", None),
        ("import os; os._exit(7)", "ended with code 7", None),
        ("raise SystemExit(0)", "SystemExit", 3),
        ("import not_installed", f'"not_installed" in the interpreter {sys.executable}', 3),
    ],
)
def test_a_model_that_gives_no_table_fails(bench, body, words, line):
    with pytest.raises(ProjectError) as raised:
        python(bench, body).run("(1, 1)")
    assert words in raised.value.message
    assert (raised.value.file, raised.value.line) == ("models/m.py", line)


def test_an_exception_is_one_error_that_publishes_no_value(folder):
    folder.write(
        {"models/people.sql": "select 'ada' || '@example.invalid' as email"}
        | model("print('{noise')", "return int(dbt.ref('people').fetchall()[0][0])")
    )
    outcome = folder.run("build", CI="true")
    result = outcome.one(layer="build", name="m")
    assert (outcome.code, result["file"], result["line"]) == (1, "models/m.py", 3)
    assert "ValueError" in result["message"]
    assert "ada@" not in outcome.output and "noise" not in outcome.output


def test_the_code_gets_no_credentials_and_cannot_write_to_the_environments_file(bench, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "secret")
    bench.folder.sql("create table kept as select 1 as n")
    python(bench, "import os; assert 'secret' not in str(os.environ); return rows").run("(1, 1)")
    with pytest.raises(ProjectError, match="read-only"):
        python(bench, "import duckdb; duckdb.connect('data.duckdb').execute('drop table kept')")
        bench.run("(1, 1)")
    assert bench.folder.sql("from kept") == [(1,)]


def test_the_setting_names_another_interpreter(folder):
    script = f'#!/bin/sh\nWHICH=mine exec {json.dumps(sys.executable)} "$@"\n'
    code = model("import os", "assert os.environ['WHICH']", "return dbt.ref('numbers')")
    folder.write(PARENT | code)
    folder.write({"hydrotest.yml": "python: env/python", "env/python": script})
    missing = folder.run("build")
    assert missing.code == 2 and "env/python" in missing.stderr
    (folder.path / "env/python").chmod(0o755)
    assert folder.run("build").code == 0


def test_validate_finds_a_syntax_error(folder):
    result = folder.write(model("x = 1", "return (")).run("validate").one(name="m")
    assert (result["status"], result["line"]) == ("failed", 3)


def test_a_comment_is_no_change_and_an_edit_is_one(folder):
    line = "return dbt.ref('numbers').project('n + 1 as n')"
    folder.change(PARENT | model(line), model("# why", line))
    assert not folder.run("ci").find(layer="diff")
    folder.commit(model(line.replace("1", "2")), "change")
    assert folder.run("ci").one(layer="diff")["diff"]["rows"]["unchanged"] == 0
