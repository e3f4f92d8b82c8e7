"""What the command line tells a reader."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from hydrotest.settings import Settings


class ReadOptions(Struct, frozen=True, kw_only=True):
    """`env` is `None` for the project's default environment.

    `locate` says where the files of a folder of the work tree are to be read, which is how a past
    commit is read. It applies to the project and to each package, and never to credentials.
    `manifest` is dbt's compiled manifest.json of those files. `pinned` are the settings of a
    deployment, which has all its files: none is then taken from the work tree. Without
    `tests`, a reader may leave them out, which serves to learn what the tables are called.
    """

    env: str | None = None
    vars: Mapping[str, Any] = {}
    profiles_dir: Path | None = None
    manifest: Path | None = None
    locate: Callable[[Path], Path] = Path
    pinned: Settings | None = None
    tests: bool = True
