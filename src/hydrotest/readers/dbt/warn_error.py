"""Whether a project has told dbt to fail a test that would only warn."""

import os
from collections.abc import Mapping
from typing import Any

from hydrotest.readers.dbt.basics import listed
from hydrotest.readers.files import parse_yaml

_EVENT = "LogTestResult"


def warnings_fail(flags: Mapping[str, Any]) -> bool:
    """A variable of the environment outranks the project's flag of that name."""
    switch, options = flags.get("warn_error"), flags.get("warn_error_options")
    if name := _variable("WARN_ERROR"):
        switch = os.environ[name].lower() in ("1", "true", "t", "yes", "y", "on")
    if name := _variable("WARN_ERROR_OPTIONS"):
        options = parse_yaml(os.environ[name], name)
    given = options if isinstance(options, Mapping) else {}

    def events(*keys: str) -> set[str]:
        return {str(event) for key in keys for event in listed(given.get(key))}

    is_raised = not events("error", "include").isdisjoint(("all", "*", _EVENT))
    return switch is True or (is_raised and _EVENT not in events("warn", "exclude", "silence"))


def _variable(name: str) -> str | None:
    return next(filter(os.environ.get, (f"DBT_ENGINE_{name}", f"DBT_{name}")), None)
