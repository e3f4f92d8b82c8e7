from differential.judge import dbt_build, require_dbt

PROFILE = "shop: {target: prod, outputs: {prod: {type: duckdb, path: data.duckdb}}}"
ROWS = "from (values (1, null, 'x'), (1, null, 'X'), (2, 3, 'y')) as t(a, b, c)"
INDEXES = {
    "misnamed": "[{'columns': ['nope']}]",
    "misnamed_in_order": "[{'columns': ['a, nope desc']}]",
    "repeated": "[{'columns': ['a'], 'unique': true}]",
    "repeated_in_a_call": "[{'columns': ['lower(c)', 'a'], 'unique': true}]",
    "typed": "[{'columns': ['a'], 'type': 'hash'}]",
    "no_list": "[{'columns': 'a'}]",
    "empty": "[{'columns': []}]",
    "sound_with_nulls": "[{'columns': ['a', 'b'], 'unique': true}]",
    "sound_in_order": "[{'columns': ['a desc, \"c\"'], 'unique': true}]",
    "sound_in_a_call": "[{'columns': ['concat(c, a)'], 'unique': true}, {'columns': ['a']}]",
}


def test_an_index_fails_where_it_fails_in_dbt(folder):
    require_dbt()
    config = "{{ config(materialized='%s', indexes=%s) }} " + ROWS
    models = {f"models/{name}.sql": config % ("table", text) for name, text in INDEXES.items()}
    models["models/sound_view.sql"] = config % ("view", INDEXES["misnamed"])
    folder.write(models | {"profiles.yml": PROFILE})
    outcome = folder.run("build")
    assert not outcome.find(status="errored")
    ours = {result["table"] for result in outcome.find(status="failed")}
    theirs = {id.split(".")[2] for id, verdict in dbt_build(folder).items() if verdict != "passed"}
    assert ours == theirs == {name for name in INDEXES if not name.startswith("sound")}
