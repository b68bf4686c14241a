"""Writes Kusari's requirements so that pip finds its sibling distributions, which are on no index.

From a checkout they are references to the sibling folders. With ``KUSARI_PIN_SIBLINGS=1``, for
wheels that travel together, they are exact versions; an index refuses a version with a ``+label``,
so no stranger's upload can satisfy those.
"""

from __future__ import annotations

import os
import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface

_PIP_TEMPORARY = re.compile(r"pip-(install|req-build|download|wheel)-\w+")


def _clone_source(workspace: Path) -> str | None:
    """Where a clone that pip is about to delete came from. References must outlive it."""
    temporary = any(_PIP_TEMPORARY.fullmatch(part) for part in workspace.parts[-2:])
    if not temporary or not (workspace / ".git").exists():
        return None
    origin, commit = (
        subprocess.check_output(["git", *arguments], cwd=workspace, text=True).strip()
        for arguments in (["config", "remote.origin.url"], ["rev-parse", "HEAD"])
    )
    url = urlsplit(origin)
    # A web address may carry a token, which must not end up in the installed metadata.
    host = url.netloc.rpartition("@")[2] if url.scheme.startswith("http") else url.netloc
    return f"git+{url.scheme or 'file'}://{host or 'localhost'}{url.path}@{commit}"


def sibling(workspace: Path, folder: str, extra: str | None = None) -> str:
    """The requirement that leads to the distribution in one of the workspace's folders."""
    project = tomllib.loads((workspace / folder / "pyproject.toml").read_text("utf-8"))["project"]
    name = project["name"] + (f"[{extra}]" if extra else "")
    if os.environ.get("KUSARI_PIN_SIBLINGS") == "1":
        return f"{name}=={project['version']}"
    if source := _clone_source(workspace):
        return f"{name} @ {source}#subdirectory={folder}"
    return f"{name} @ {(workspace / folder).as_uri()}"


class Requirements(MetadataHookInterface):
    """Resolves the ``{folder = ...}`` entries in this hook's table of ``pyproject.toml``."""

    def update(self, metadata: dict[str, Any]) -> None:
        workspace = Path(self.root).resolve().parent

        def resolve(entries: list[Any]) -> list[str]:
            return [e if isinstance(e, str) else sibling(workspace, **e) for e in entries]

        def present(entry: Any) -> bool:
            return isinstance(entry, str) or (workspace / entry["folder"]).is_dir()

        metadata["dependencies"] = resolve(self.config["requires"])
        metadata["optional-dependencies"] = {
            extra: resolve(entries)
            for extra, entries in self.config["extras"].items()
            if all(map(present, entries))
        }
