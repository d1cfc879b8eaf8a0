"""MkDocs hooks that bring the README, and the files that pages link to, into the site.

Links in the manual are paths in the repository, so that they work in a clone. Here the README
becomes the home page, and each file or folder outside docs/ a page that lists it.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
README = ROOT / "README.md"

# Code comes first, since `f[0](x)` looks like a link.
_CODE_OR_LINK = re.compile(r"(`+).*?\1|(?<=\]\()(?P<path>(?!\w+:)[^)#\s]+)", re.S)
_OUTPUT = re.compile(r"^<!-- output -->\n+(```\w+)", re.M)
_LANGUAGES = {
    ".c": "c", ".h": "c", ".ld": "text", ".mjs": "js", ".py": "python", "Makefile": "make"
}  # fmt: skip


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "index.md", abs_src_path=str(README)))
    linked = {
        (Path(page.abs_src_path).parent / link["path"]).resolve()
        for page in files.documentation_pages()
        for link in _CODE_OR_LINK.finditer(page.content_string)
        if link["path"]
    }
    for path in sorted(linked):
        if path.exists() and path != README and not path.is_relative_to(DOCS):
            content, level = _listing(path), InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, _page_of(path), content=content, inclusion=level))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    source = page.file.abs_src_path
    if source is None:  # a listing
        return markdown

    def relink(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = _page_of((Path(source).parent / link["path"]).resolve())
        return os.path.relpath(target, Path(page.file.src_uri).parent)

    return _OUTPUT.sub(r'\1 title="prints"', _CODE_OR_LINK.sub(relink, markdown))


def _page_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    return "index.md" if path == README else f"source/{path.relative_to(ROOT)}.md"


def _listing(path: Path) -> str:
    """A file, or the source files of a folder."""
    files = [path] if path.is_file() else filter(_language, sorted(path.iterdir()))
    blocks = (
        f'````{_language(file) or "text"} title="{file.name}"\n{file.read_text()}````\n'
        for file in files
    )
    return "\n".join([f"# {path.relative_to(ROOT)}\n", *blocks])


def _language(file: Path) -> str | None:
    return _LANGUAGES.get(file.suffix or file.name)
