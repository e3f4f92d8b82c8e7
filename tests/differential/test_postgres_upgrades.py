"""A change is held where dbt, run on the database that the base left, fails."""

from urllib.parse import urlsplit

from differential.judge import dbt_build, require_dbt

ROWS = " from (values (1), (2)) as t(id)"


def model(kind, columns, more=""):
    return f"{{{{ config(materialized='{kind}'{more}) }}}} select id{columns}" + ROWS


def growing(columns):
    return model("incremental", columns, ", unique_key='id', on_schema_change='sync_all_columns'")


def indexed(type):
    return model("table", ", 'a'::text as v", f", indexes=[{{'columns': ['v'], 'type': '{type}'}}]")


CASES = {
    "dropped": (growing(", 1 as v"), growing(""), "*"),
    "retyped": (growing(", 1 as v"), growing(", 1::bigint as v"), "*"),
    "widened": (growing(", 'a'::varchar(5) as v"), growing(", 'a'::varchar(9) as v"), "v"),
    "listed": (growing(""), growing(", array[1] as v"), None),
    "enumerated": (growing(""), growing(", 'a'::public.mood as v"), None),
    "refreshed": (model("materialized_view", ""), model("materialized_view", ", 1 as v"), "id"),
    "converted": (model("materialized_view", ""), growing(""), None),
    "misindexed": (None, indexed("gin"), None),
    "granted": (None, model("table", "", ", grants={'select': ['nobody']}"), None),
    "sound_drop": (growing(", 1 as v"), growing(""), "id"),
    "sound_addition": (growing(""), growing(", '{}'::jsonb as v, null::inet as w"), "id"),
    "sound_index": (None, indexed("hash"), None),
}


def test_the_gate_holds_what_dbt_fails_on(folder, postgres):
    require_dbt()
    postgres.sql("create type public.mood as enum ('a')")
    url = urlsplit(postgres.url)
    target = (
        f"type: postgres, host: {url.hostname}, port: {url.port}, user: {url.username}, "
        f"password: '{url.password}', dbname: {url.path[1:]}, schema: prod"
    )
    before = {"profiles.yml": f"shop: {{target: prod, outputs: {{prod: {{{target}}}}}}}"}
    before[".gitignore"] = "target\nlogs\n.user.yml\n"
    for name, (old, _, read) in CASES.items():
        before |= {f"models/{name}.sql": old} if old else {}
        if read:
            before[f"models/{name}__view.sql"] = f"select {read} from {{{{ ref('{name}') }}}}"
    folder.commit(before)
    assert set(dbt_build(folder).values()) == {"passed"}
    after = {f"models/{name}.sql": new for name, (_, new, _) in CASES.items()}
    after["models/refreshed__view.sql"] = "select v from {{ ref('refreshed') }}"
    results = folder.commit(after, "change").run("ci").report["results"]
    ours = {r["table"] for r in results if r["status"] in ("paused", "failed", "errored")}
    failed = (id for id, verdict in dbt_build(folder).items() if verdict != "passed")
    theirs = {id.split(".")[2].removesuffix("__view") for id in failed}
    assert ours == theirs == {name for name in CASES if not name.startswith("sound")}
