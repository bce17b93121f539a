"""Reading a page as a person would: its text, and the cells of its tables."""

import html
import re


def text_of(markup):
    markup = re.sub(r"<(style|script).*?</\1>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def part(page, name):
    """Return the section or card with this id."""
    return re.search(rf'<(section|article)[^>]* id="{name}".*?</\1>', page, re.DOTALL)[0]


def table_rows(markup):
    rows = re.findall(r"<tr.*?</tr>", markup, re.DOTALL)
    return [
        [text_of(cell) for cell in re.findall(r"<t[dh][ >].*?</t[dh]>", row, re.S)] for row in rows
    ]
