"""Notebook views. Every piece of text goes through `escape`."""

from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd


def panel(title: str, *parts: str) -> str:
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{"".join(parts)}</div>'


def facts(values: Mapping[str, str | None]) -> str:
    cell = '<td style="text-align: left">{}</td>'.format
    rows = (f"<tr>{cell(escape(name))}{cell(escape(fact))}</tr>" for name, fact in values.items() if fact)
    return f"<table>{''.join(rows)}</table>"


def table(values: pd.DataFrame, most_rows: int = 60) -> str:
    return values.to_html(max_rows=most_rows, max_cols=20, escape=True, border=0, float_format="{:.4g}".format)


def lines(texts: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, texts))}</p>"


def preformatted(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"
