"""dbt's `warn_error` turns a test's warning into a failure."""

import pytest

TESTS = """
models:
  - name: m
    columns:
      - name: id
        data_tests:
          - not_null: {name: mild, config: {severity: warn}}
          - not_null: {name: under_the_limit, config: {error_if: "> 5"}}
          - not_null: {name: allowed, config: {severity: warn, warn_if: "> 5"}}
"""


@pytest.mark.parametrize(
    ("flags", "variables", "status"),
    [
        ("{}", {}, "warned"),
        ("{warn_error: true}", {}, "failed"),
        ("{warn_error: true}", {"DBT_WARN_ERROR": "false"}, "warned"),
        ("{}", {"DBT_ENGINE_WARN_ERROR": "1"}, "failed"),
        ("{}", {"DBT_WARN_ERROR_OPTIONS": '{"error": "all"}'}, "failed"),
        ("{warn_error_options: {include: [LogTestResult]}}", {}, "failed"),
        ("{warn_error_options: {error: all, warn: [LogTestResult]}}", {}, "warned"),
        ("{warn_error_options: {error: [NoNodesForSelectionCriteria]}}", {}, "warned"),
    ],
)
def test_a_warning_fails_where_it_would_in_dbt(folder, flags, variables, status):
    folder.write(
        {
            "dbt_project.yml": f"name: shop\nflags: {flags}",
            "models/m.sql": "select null::int as id",
            "models/m.yml": TESTS,
        }
    )
    results = folder.run("build", **variables).find(layer="check")
    found = {result["name"]: result["status"] for result in results}
    assert found == {"mild": status, "under_the_limit": status, "allowed": "passed"}
