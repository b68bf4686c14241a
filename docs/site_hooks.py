"""MkDocs hooks for `make docs`, which keep the pages as they read in the repository.

The README is the home page, and the menu follows its table of the docs. A source file or folder
that a page links to gets a page too.
"""

import posixpath
import re
import runpy
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
#: Code, which is left alone, or the path of a relative link.
_LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?P<path>[\w.][\w./-]*)(?=[#)])", re.DOTALL)


def _address(path: str) -> str:
    """Where a path of the repository is in the site."""
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/") and not path.endswith(".py"):
        return path.removeprefix("docs/")
    return "source/" + path.lstrip(".") + ("" if path.endswith(".md") else ".md")


def _target(path: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link))


def _markdown(path: str) -> str:
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text("utf-8")
    files = [source] if source.is_file() else sorted(source.rglob("*"))
    parts = [f"# {path}"]
    for file in files:
        if file == source or file.suffix in (".py", ".toml"):
            parts += [f"## {file.relative_to(source)}"] if file != source else []
            parts.append(f"````{file.suffix[1:]}\n{file.read_text('utf-8')}````")
    return "\n\n".join(parts)


def on_files(files, config):
    texts = {"README.md": _markdown("README.md")}
    texts |= {
        f"docs/{page.name}": page.read_text("utf-8") for page in sorted(ROOT.glob("docs/*.md"))
    }
    reference = runpy.run_path(str(ROOT / "docs/make_reference.py"))["Reference"]().files()
    texts |= {f"docs/reference/{name}": text for name, text in reference.items()}
    paths, pages = list(texts), []
    for path in paths:  # which grows

        def relink(match, path=path):
            if not match["path"]:
                return match[0]
            target = _target(path, match["path"])
            outside = _address(target).startswith("source/")
            if outside and target not in texts and (ROOT / target).exists():
                texts[target] = _markdown(target)
                paths.append(target)
            return posixpath.relpath(_address(target), posixpath.dirname(_address(path)) or ".")

        page = File.generated(config, _address(path), content=_LINK.sub(relink, texts[path]))
        if page.src_uri.startswith("source/"):
            page.inclusion = InclusionLevel.NOT_IN_NAV
        pages.append(page)
    table = re.sub(r"(?m)^[^|\n].*", "", texts["README.md"])
    listed = [_address(link) for link in re.findall(r"\]\((docs/\w+\.md)\)", table)]
    tops = [page.src_uri for page in pages if "/" not in page.src_uri]
    names = sorted(name.removesuffix(".md") for name in reference if name != "README.md")
    modules = [{"Modules": "reference/README.md"}, *({n: f"reference/{n}.md"} for n in names)]
    config.nav = [*dict.fromkeys(["index.md", *listed, *tops]), {"Reference": modules}]
    return Files([*pages, *(file for file in files if not file.is_documentation_page())])
