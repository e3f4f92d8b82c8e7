"""Each trial, on a sound model and on faulty ones. All share one project and one run."""

import pytest
from conftest import Folder

EVENTS = """
select i as id, timestamp '2026-01-01' + to_hours(i * 6) as seen, i % 7 as n,
       cast(seen as varchar) as written, cast(seen as date) as day
from range(60) t(i)
"""
NEWEST = "(select max(seen) from {{ this }})"
BACK = "(select coalesce(max(seen) - interval 3 day, timestamp '1970-01-01') from {{ this }})"
KEYED = ", unique_key='id'"
ALL = "select * from {{ ref('events') }}"


def incremental(query, condition, config=KEYED, rest=""):
    branch = f"{{% if is_incremental() %}} where {condition} {{% endif %}}"
    return f"{{{{ config(materialized='incremental'{config}) }}}}\n{query}\n{branch}\n{rest}"


def columns(text):
    return f"select {text} from {{{{ ref('events') }}}}"


def snapshot(name, query, config):
    config = f"{{{{ config(target_schema='main', {config}) }}}}"
    return f"{{% snapshot {name} %}}{config}{query}{{% endsnapshot %}}"


RUNNING = "sum(n) over (order by seen) as running"
DAILY = columns("date_trunc('day', seen) as day, count(*) as n")
MICROBATCH = (
    "{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='seen',"
    " batch_size='day', begin='2026-01-01', lookback=N) }} select * from {{ ref('timed') }}"
)
VERSIONS = columns(
    "n, seen, lead(seen) over (partition by n order by seen) + to_hours(STEP) as ends"
)
CLOSES = """
{{ config(materialized='incremental', unique_key=['id', 'seen']) }}
with new as (
  select id, n, seen from {{ ref('events') }}
  {% if is_incremental() %} where (id, seen) not in (select (id, seen) from {{ this }}) {% endif %}
)
select *, null::timestamp as ends from new
{% if is_incremental() %}
union all select t.id, t.n, t.seen, new.seen from {{ this }} t join new using (id)
where t.ends is null
{% endif %}
"""
MODELS = {
    "events": EVENTS,
    "timed": "{{ config(event_time='seen') }}" + ALL,
    "others": columns("id + 100 as id, seen + interval 1 hour as happened"),
    "nothing": ALL + " where false",
    "sound": incremental(ALL, f"seen >= {BACK}"),
    "keeps_promise": incremental(ALL, f"seen >= {BACK}"),
    "breaks_promise": incremental(ALL, f"seen >= {BACK}"),
    "short_enough": incremental(ALL, f"seen >= {NEWEST} - interval 3 hour"),
    "too_short": incremental(ALL, f"seen >= {NEWEST} - interval 1 hour"),
    "appends": incremental(ALL, f"seen >= {NEWEST}", ""),
    "strict": incremental(ALL, "day > (select max(day) from {{ this }})"),
    "by_id": incremental(ALL, "id > (select max(id) from {{ this }})", ""),
    "renamed": incremental(
        "with a as (select id, written::timestamp as seen from {{ ref('events') }}) from a",
        f"seen > {NEWEST}",
    ),
    "united": incremental(
        "from (select id, seen from {{ ref('events') }} union all from {{ ref('others') }})",
        f"seen > {NEWEST}",
    ),
    "running": incremental(columns(f"id, seen, {RUNNING}"), f"seen > {NEWEST}"),
    "daily": incremental(
        DAILY, "seen >= (select max(day) from {{ this }})", ", unique_key='day'", "group by 1"
    ),
    "daily_unfinished": incremental(
        DAILY, "seen::date > (select max(day) from {{ this }})", "", "group by 1"
    ),
    "whole_days": incremental(
        f"with done as ({DAILY} where seen < current_date group by 1) from done",
        "day > (select max(day) from {{ this }})",
        "",
    ),
    "undated": columns("id, case when id % 5 > 0 then seen end as seen"),
    "drops_undated": incremental("from {{ ref('undated') }}", f"seen > {NEWEST}"),
    "versions": VERSIONS.replace("STEP", "0"),
    "versions_overlap": VERSIONS.replace("STEP", "1"),
    "versions_misnamed": columns("n, seen"),
    "closes": CLOSES,
    "never_closes": CLOSES.replace("t.ends is null", "false"),
    "chancy": incremental(columns("id, seen, uuid() as u, now() as at"), f"seen >= {BACK}"),
    "chancy_running": incremental(columns(f"id, seen, random() r, {RUNNING}"), f"seen > {NEWEST}"),
    "chancy_appends": incremental(columns("seen, uuid() as u"), f"seen >= {NEWEST}", ""),
    "by_clock": incremental(columns("id, seen, now() as loaded"), "seen >= current_date - 3"),
    "by_clock_appends": incremental(ALL, "seen >= current_date - 3", ""),
    "by_stamp": incremental(
        columns("id, seen, now() as loaded"), "seen > (select max(loaded) from {{ this }})", ""
    ),
    "listed_days": incremental(ALL, "day in (current_date, current_date - 1)"),
    "changes": "select i % 40 as id, timestamp '2026-01-01' + to_hours(i * 6) as seen"
    " from range(200) t(i)",
    "latest": incremental(
        "select * from {{ ref('changes') }}",
        f"seen >= {BACK}",
        rest="qualify row_number() over (partition by id order by seen desc) = 1",
    ),
    "only_today": incremental(ALL, "seen >= current_date"),
    "micro": MICROBATCH.replace("N", "1"),
    "micro_no_lookback": MICROBATCH.replace("N", "0"),
    "untimed": incremental(ALL, "id not in (select id from {{ this }})"),
    "named": incremental(ALL, "id not in (select id from {{ this }})"),
    "misnamed": incremental(ALL, "id not in (select id from {{ this }})"),
    "starved": incremental("select * from {{ ref('nothing') }}", f"seen > {NEWEST}"),
    "needs_rows": columns("case when count(*) = 0 then error('none') else 1 end as one"),
    "needs_n": columns("id, case when n is null then error('no n') else n end as n"),
    "needs_id": columns("case when id is null then error('no id') else id end as id"),
    "tie": columns("n, id") + "\nqualify row_number() over (partition by n order by n) = 1",
    "no_tie": columns("n, id") + "\nqualify row_number() over (partition by n order by id) = 1",
    "limited": columns("id") + "\nlimit 5",
    "listed": columns("n,\nstring_agg(id::varchar) as ids") + " group by n",
    "picked": columns("n,\nany_value(id) as id") + " group by n",
    "distinct_on": columns("\ndistinct on (n) n, id"),
}
BY_TIME = "strategy='timestamp', updated_at='seen', hard_deletes='invalidate'"
PROLONG = "update {{ this }} set dbt_valid_to = dbt_valid_to + interval 1 hour"
FILES = {
    **{f"models/{name}.sql": sql for name, sql in MODELS.items()},
    "models/events.yml": "models: [{name: events, columns: [{name: id, data_tests: [not_null]}]}]",
    "snapshots/all.sql": snapshot("history", ALL, f"unique_key='id', {BY_TIME}")
    + snapshot("checked", ALL, "unique_key='id', strategy='check', check_cols=['n']")
    + snapshot("overlapping", ALL, f"unique_key='id', {BY_TIME}, post_hook=\"{PROLONG}\"")
    + snapshot("doubled", ALL, f"unique_key='n', {BY_TIME}"),
    "dbt_project.yml": "name: shop\nprofile: shop",
    "hydrotest.yml": """
        tables:
          keeps_promise: {lateness: 3 days}
          breaks_promise: {lateness: 73 hours}
          short_enough: {lateness: 2 hours}
          too_short: {lateness: 2 hours}
          named: {time_column: seen}
          misnamed: {time_column: sen}
          versions: &by_n {scd2: {key: n, valid_from: seen, valid_to: ends}}
          versions_overlap: *by_n
          versions_misnamed: *by_n
          closes: &by_id {scd2: {key: id, valid_from: seen, valid_to: ends}}
          never_closes: *by_id
    """,
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("stress")).write(FILES).run("stress")


@pytest.mark.parametrize(
    ("model", "statuses"),
    [
        ("sound", "passed passed warned passed"),
        ("keeps_promise", "passed passed passed"),
        ("breaks_promise", "passed passed failed"),
        ("short_enough", "passed passed passed"),
        ("too_short", "passed passed failed"),
        ("appends", "failed failed"),
        ("strict", "passed passed warned warned"),
        ("by_id", "passed passed warned"),
        ("renamed", "passed passed warned"),
        ("united", "passed passed warned"),
        ("running", "passed failed"),
        ("daily", "passed passed warned"),
        ("daily_unfinished", "passed failed"),
        ("whole_days", "passed passed"),
        ("drops_undated", "passed passed warned warned warned"),
        ("versions", "passed skipped"),
        ("versions_overlap", "failed skipped"),
        ("versions_misnamed", "errored"),
        ("closes", "passed passed"),
        ("never_closes", "passed failed"),
        ("chancy", "passed passed warned passed passed warned"),
        ("chancy_running", "passed failed"),
        ("chancy_appends", "failed failed"),
        ("by_clock", "passed passed warned passed passed passed"),
        ("by_clock_appends", "failed failed"),
        ("by_stamp", "passed passed warned"),
        ("listed_days", "passed passed warned"),
        ("latest", "passed passed warned"),
        ("only_today", "passed failed"),
        ("micro", "passed passed warned passed passed passed"),
        ("micro_no_lookback", "passed failed"),
        ("untimed", "passed skipped skipped passed"),
        ("named", "passed passed passed"),
        ("misnamed", "errored errored errored"),
        ("starved", "skipped skipped skipped skipped skipped skipped"),
        ("history", "passed passed skipped passed passed passed"),
        ("checked", "passed passed skipped"),
        ("doubled", "failed failed"),
        ("needs_rows", "skipped skipped skipped warned passed passed"),
        ("needs_n", "skipped skipped skipped passed warned passed"),
        ("needs_id", "skipped skipped skipped passed passed passed"),
        ("no_tie", "skipped skipped skipped passed passed passed"),
    ],
)
def test_the_verdicts_in_the_order_of_the_trials(outcome, model, statuses):
    found = outcome.find(table=model)[: len(statuses.split())]
    assert [r["status"] for r in found] == statuses.split(), [r["message"] for r in found]


@pytest.mark.parametrize(
    ("model", "trial", "words"),
    [
        ("sound", "late", "a lateness of 3 days by events.seen"),
        ("latest", "late", "a lateness of 3 days by changes.seen"),
        ("by_clock", "late", "a lateness of 3 days"),
        ("strict", "late", "even rows that equal the newest"),
        ("renamed", "batches", "events.written"),
        ("united", "batches", "events.seen, others.happened"),
        ("chancy", "rerun", "vary anyway: u)"),
        ("running", "batches", "1. a full build on the first 20 rows"),
        ("running", "batches", "a skipped run"),
        ("untimed", "batches", "no time column"),
        ("starved", "rerun", "its input is empty: nothing"),
        ("doubled", "rerun", "several current rows"),
        ("never_closes", "batches", "several current rows"),
        ("drops_undated", "nulls", "rows with NULL in undated.seen"),
        ("overlapping", "batches", "versions of a key overlap"),
        ("needs_n", "nulls", "1. a full build with NULLs in events.n"),
    ],
)
def test_the_message_tells_what_happened(outcome, model, trial, words):
    assert words in outcome.one(table=model, name=trial)["message"]


@pytest.mark.parametrize(
    ("model", "column", "cause"),
    [
        ("tie", "id", "a tie in a window's ORDER BY"),
        ("limited", "id", "LIMIT with no ORDER BY"),
        ("listed", "ids", "string_agg with no ORDER BY"),
        ("picked", "id", "any_value()"),
        ("distinct_on", "id", "DISTINCT ON"),
        ("chancy", "u", "uuid()"),
    ],
)
def test_noise_names_the_column_the_cause_and_its_line(outcome, model, column, cause):
    found = outcome.one(table=model, name="noise", status="warned")
    assert f"in {column}. Likely cause: {cause}" in found["message"]
    assert (found["file"], found["line"]) == (f"models/{model}.sql", 2)


def test_a_failure_shows_its_rows_and_noise_is_left_out_of_them(outcome):
    assert outcome.code == 1
    assert outcome.one(table="appends", name="rerun")["diff"]["samples"]["added"][0]["id"] == 59
    assert list(outcome.one(table="chancy_running", name="batches")["diff"]["columns"]) == [
        "running"
    ]


def test_a_run_that_tries_nothing_is_no_pass(folder):
    outcome = folder.write({"models/m.sql": "select 1 as n"}).run("stress")
    assert outcome.code == 2
    assert "nothing was tested" in outcome.stderr and "it reads no table" in outcome.stderr
