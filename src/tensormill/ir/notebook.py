"""Script as a notebook shows it."""

from __future__ import annotations

import sys

_STYLES = {"light": "default", "dark": "monokai"}  # TVM's names for two of Pygments'


def show(script: str, style: str | None = None) -> None:
    """Highlighted in a notebook, and plain anywhere else."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        forms = {"text/html": highlighted(script, style), "text/plain": script}
        ipython.display.display(forms, raw=True)
    else:
        print(script)


def highlighted(script: str, style: str | None = None) -> str:
    """HTML with its colours inline. A `style` that Pygments lacks gives its default."""
    from pygments import highlight, styles, token
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers.python import PythonLexer

    name = _STYLES.get(style or "light", style)
    chosen = styles.get_style_by_name(name if name in set(styles.get_all_styles()) else "default")
    # A notebook's own theme may give text a colour that the style's background would hide.
    ink = chosen.style_for_token(token.Text)["color"]
    formatter = HtmlFormatter(style=chosen, noclasses=True, prestyles=f"color: #{ink or '000'};")
    return highlight(script, PythonLexer(), formatter)
