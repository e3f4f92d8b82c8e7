from differential.judge import dbt_build, require_dbt

PROFILE = "shop: {target: prod, outputs: {prod: {type: duckdb, path: data.duckdb}}}"
REF = "{{ ref('inner_orders') }}"
HOOK = f"delete from {{{{ this }}}} where id in (select id from {REF})"
COLUMNS = (
    "{% for c in adapter.get_columns_in_relation(ref('inner_orders')) %}, {{ c.name }}{% endfor %}"
)
MODELS = {
    "qualified": f"select inner_orders.id from {REF}",
    "qualified_below": f"select (select inner_orders.id) as id from {REF}",
    "queried": f"{{% set q %}}from {REF}{{% endset %}} select {{{{ run_query(q) is none }}}} as id",
    "hooked": f"{{{{ config(materialized='table', post_hook={HOOK!r}) }}}} select 1 as id",
    "listed": f"select amount from (select 1 as one {COLUMNS} from {REF})",
    "sound_with_alias": f"select inner_orders.id from {REF} as inner_orders",
    "sound_in_a_cte": f"with inner_orders as (from {REF}) select inner_orders.id from inner_orders",
    "sound_by_ref": f"select {REF}.id, {{{{ ref('inner_orders').name }}}}.amount from {REF}",
    "sound_shadowed": f"select (select inner_orders.n from range(1) inner_orders(n)) from {REF}",
    "sound_as_text": f"{{% set q %}}select '{REF}'{{% endset %}}{{% do run_query(q) %}} from {REF}",
}


def test_making_a_model_ephemeral_breaks_what_it_breaks_in_dbt(folder):
    require_dbt()
    inner = "select 1 as id, 2 as amount"
    files = {f"models/{name}.sql": sql for name, sql in MODELS.items()}
    files |= {"models/inner_orders.sql": inner, "profiles.yml": PROFILE}
    edit = {"models/inner_orders.sql": "{{ config(materialized='ephemeral') }}" + inner}
    outcome = folder.change(files, edit).run("ci")
    ours = {r["table"] for r in outcome.find(status="failed") + outcome.find(status="errored")}
    theirs = {id.split(".")[2] for id, verdict in dbt_build(folder).items() if verdict != "passed"}
    assert ours == theirs == {name for name in MODELS if not name.startswith("sound")}
