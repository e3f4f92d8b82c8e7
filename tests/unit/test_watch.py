"""--watch, through a process that stays."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from threading import Timer


@contextmanager
def watching(folder, command):
    """Gives a function that makes an edit, and returns what is printed up to the next pause."""
    with subprocess.Popen(
        [sys.executable, "-m", "hydrotest", command, "--watch", "--format", "json"],
        cwd=folder.path,
        env=folder.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        guard = Timer(120, process.kill)
        guard.start()

        def after(files):
            folder.write(files)
            text = ""
            while (line := process.stdout.readline()) and not line.startswith("Watching"):
                text += "" if "steps done" in line else line
            if not text.lstrip().startswith("{"):
                return text
            return {(r["layer"], r["name"]): r["status"] for r in json.loads(text)["results"]}

        try:
            yield after
        finally:
            process.send_signal(signal.SIGINT)
            rest = process.stdout.read()
            guard.cancel()
    assert (process.returncode, "Traceback" in rest) == (130, False)


def test_build_reruns_what_an_edit_touches_and_survives_a_broken_one(folder):
    files = {
        "seeds/raw.csv": "id\n1\n",
        "models/a.sql": "select id from {{ ref('raw') }}",
        "models/b.sql": "select {{ one() }} as id",
        "macros/one.sql": "{% macro one() %}1{% endmacro %}",
        "models/a.yml": "models: [{name: a, columns: [{name: id, data_tests: [unique]}]}]",
    }
    with watching(folder.write(files), "build") as after:
        assert set(after({}).values()) == {"passed"}
        macro = {"macros/one.sql": "{% macro one() %}2{% endmacro %}"}
        assert after(macro) == {("validate", "b"): "passed", ("build", "b"): "passed"}
        repeated = after({"seeds/raw.csv": "id\n1\n1\n"})
        assert repeated["check", "unique_a_id"] == "failed"
        assert ("build", "b") not in repeated
        assert after({"models/b.sql": "select 3 as id"})["check", "unique_a_id"] == "failed"
        assert "invalid YAML" in after({"hydrotest.yml": "a: ["})
        assert set(after({"seeds/raw.csv": "id\n2\n", "hydrotest.yml": ""}).values()) == {"passed"}


def test_unit_reruns_the_tests_of_an_edited_model(folder):
    body = {"given": [], "expect": {"rows": [{"n": 1}]}}
    tests = [{"name": f"t_{m}", "model": m, **body} for m in "ab"]
    files = {f"models/{m}.sql": "select 1 as n" for m in "ab"}
    folder.write({**files, "models/u.yml": json.dumps({"unit_tests": tests})})
    with watching(folder, "unit") as after:
        assert len(after({})) == 2
        assert after({"models/a.sql": "select {{ 1 as n"}) == {("unit", "t_a"): "errored"}
        assert after({"models/a.sql": "select 2 as n"}) == {("unit", "t_a"): "failed"}
