"""Tables as a notebook shows them."""

import html

from cabinbench.core.text import safe_text


def html_table(title: str, rows: list[list[str]]) -> str:
    def element(tag: str, text: str) -> str:
        return f"<{tag}>{html.escape(safe_text(text))}</{tag}>"

    lines = [element("caption", title)]
    for row in rows:
        cells = (element("th" if row is rows[0] else "td", text) for text in row)
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"
