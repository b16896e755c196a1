"""Pairs as the bytes of each format, by the usual library where there is one."""

import csv
import io
import json
from functools import partial
from xml.sax.saxutils import escape

import openpyxl
import polib
import pyarrow as pa
import pyarrow.parquet as pq


def delimited(pairs, header=("en", "de"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *pairs] if header else pairs)
    return text.getvalue().encode()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def flat(pairs):
    return [{"en": source, "de": target} for source, target in pairs]


def nested(pairs):
    return [{"id": n, "translation": sides} for n, sides in enumerate(flat(pairs))]


def json_lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), content := io.BytesIO(), row_group_size=2)
    return content.getvalue()


def arrow(rows, new=pa.ipc.new_file):
    table = pa.Table.from_pylist(rows)
    with new(content := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return content.getvalue()


def _escape_xml(text):
    return escape(text, {"\r": "&#13;"})


def tmx(units, prologue="", source="en"):
    """Each unit maps languages to text."""
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(
        f"<tu>{''.join(variant(code, _escape_xml(text)) for code, text in unit.items())}</tu>\n"
        for unit in units
    )
    return f'{prologue}<tmx><header srclang="{source}"/><body>\n{body}</body></tmx>'.encode()


def xliff(pairs, version=1):
    sides = [
        f"<source>{_escape_xml(s)}</source><target>{_escape_xml(t)}</target>" for s, t in pairs
    ]
    if version == 1:
        units = "".join(f"<trans-unit>{two}</trans-unit>\n" for two in sides)
        body = f'><file source-language="en" target-language="de"><body>{units}</body></file>'
    else:
        units = "".join(f"<unit><segment>{two}</segment></unit>\n" for two in sides)
        body = f' srcLang="en" trgLang="de"><file>{units}</file>'
    return f'<xliff xmlns="urn:oasis:names:tc:xliff:document"{body}</xliff>'.encode()


def po(pairs):
    catalogue = polib.POFile(wrapwidth=20)
    catalogue.metadata = {"Language": "de", "Content-Type": "text/plain; charset=UTF-8"}
    for source, target in pairs:
        catalogue.append(polib.POEntry(msgid=source, msgstr=target))
    return str(catalogue).encode()


WRITERS = {
    "minimal.tsv": partial(delimited, delimiter="\t"),
    "all-quoted.tsv": partial(delimited, delimiter="\t", quoting=csv.QUOTE_ALL),
    "comma.csv": delimited,
    "semicolon.csv": partial(delimited, delimiter=";"),
    "book.xlsx": lambda pairs: workbook(Sheet=[("en", "de"), *pairs]),
    "flat.jsonl": lambda pairs: json_lines(flat(pairs), ensure_ascii=False),
    "nested.jsonl": lambda pairs: json_lines(nested(pairs)),
    "list.json": lambda pairs: json.dumps(nested(pairs), indent=1).encode(),
    "wrapped.json": lambda pairs: json.dumps({"version": 1, "data": flat(pairs)}).encode(),
    "nested.parquet": lambda pairs: parquet(nested(pairs)),
    "file.arrow": lambda pairs: arrow(flat(pairs)),
    "stream.arrow": lambda pairs: arrow(nested(pairs), pa.ipc.new_stream),
    "memory.tmx": lambda pairs: tmx(flat(pairs)),
    "one.xlf": xliff,
    "two.xlf": partial(xliff, version=2),
    "catalogue.po": po,
}
