"""A table as Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from uav_yolo.core.files import escape_csv_cell
from uav_yolo.reports.cost import LATENCY_METHOD
from uav_yolo.reports.tables.layout import CellText, format_headings, format_rows, list_all_columns, list_score_columns
from uav_yolo.reports.tables.plans import Column
from uav_yolo.reports.tables.results import Line, Results

# pdfLaTeX stops at most of these characters.
_LATEX_MATH_CHARACTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ±†≤≥≠≈∞⊕⊗✓✗"
_LATEX_MATH_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega pm dagger leq geq neq approx infty oplus otimes "
    "surd times"
)
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # These would be parsed as options of \\.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
        "`": "{`}",  # After ! or ?, it would form a ligature.
        "\N{MINUS SIGN}": "$-$",
        **{
            character: f"$\\{command}$"
            for character, command in zip(_LATEX_MATH_CHARACTERS, _LATEX_MATH_COMMANDS.split(), strict=True)
        },
    }
)
_CSV_METADATA_FIELDS = ("model", "source", "protocol", "runs", "comparable", "differences", "sizes_from", "timed_on")


def format_markdown(results: Results) -> str:
    columns = list_all_columns(results)
    headings = format_headings(results, columns)
    label_column_count = len(headings) - len(columns)
    splits = [None] * label_column_count + [split for split, _ in columns]
    grid = [
        [_escape_markdown(f"{split or ''} {heading}") for split, heading in zip(splits, headings, strict=True)],
        [":--"] * label_column_count + ["--:"] * len(columns),
    ]
    for row in format_rows(results, columns):
        grid += [list(map(_format_markdown_cell, line)) for line in row]
    table = [f"| {' | '.join(texts)} |" for texts in grid]
    notes = [f"- {_escape_markdown(note)}" for note in results.notes]
    return "\n".join([f"**{_escape_markdown(results.title)}**", "", *table, "", *notes, ""])


def format_latex(results: Results) -> str:
    columns = list_all_columns(results)
    headings = format_headings(results, columns)
    label_column_count = len(headings) - len(columns)
    alignments = "l" * label_column_count + "r" * len(columns)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        rf"\caption{{{_escape_latex(results.title)}}}",
        r"\centering",
        # The table is scaled down only if it exceeds the page, whose last quarter is for the caption and the notes.
        r"\resizebox*{!}{\ifdim\totalheight>.75\textheight.75\textheight\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *_format_latex_split_headings(results, label_column_count),
        _format_latex_line(list(map(CellText, headings))),
        r"\midrule",
        *(_format_latex_line(line) for row in format_rows(results, columns) for line in row),
        r"\bottomrule",
        r"\end{tabular}}}",
        r"\par\smallskip\footnotesize\raggedright",
        *map(_escape_latex, results.notes),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def format_csv(results: Results) -> str:
    """One record for each line. CSV has no notes, so each record has fields for the source of its values."""
    value_fields = map(_get_field_name, list_all_columns(results))
    std_fields = (f"{_get_field_name(column)}_std" for column in list_score_columns(results, results.splits))
    fields = [*_CSV_METADATA_FIELDS, *value_fields, *std_fields, "caveats", "latency_method", "boxes", "qualifiers"]
    text = io.StringIO()
    writer = csv.DictWriter(text, fields, lineterminator="\n")
    writer.writeheader()
    writer.writerows(_create_csv_record(results, line) for line in results.lines)
    return text.getvalue()


FORMATTERS: dict[str, Callable[[Results], str]] = {".md": format_markdown, ".csv": format_csv, ".tex": format_latex}


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _format_markdown_cell(cell: CellText) -> str:
    return f"**{_escape_markdown(cell.text)}**" if cell.is_bold else _escape_markdown(cell.text)


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES).replace("--", "-{}-")


def _format_latex_split_headings(results: Results, label_column_count: int) -> list[str]:
    if not (width := len(results.score_keys)):
        return []
    headings = [rf"\multicolumn{{{width}}}{{c}}{{{split}}}" for split in results.splits]
    starts = [label_column_count + 1 + index * width for index in range(len(results.splits))]
    return [
        "& " * label_column_count + " & ".join(headings) + r" \\",
        " ".join(rf"\cmidrule(lr){{{start}-{start + width - 1}}}" for start in starts),
    ]


def _format_latex_line(cells: Sequence[CellText]) -> str:
    texts = (rf"\textbf{{{_escape_latex(text)}}}" if is_bold else _escape_latex(text) for text, is_bold in cells)
    return " & ".join(texts) + r" \\"


def _get_field_name(column: Column) -> str:
    split, key = column
    return f"{split}_{key}" if split else key


def _create_csv_record(results: Results, line: Line) -> dict[str, object]:
    record: dict[str, object] = {
        "model": escape_csv_cell(line.label),
        "protocol": line.protocol,
        "boxes": "oriented" if line.is_oriented else "upright",
        "qualifiers": "; ".join(line.qualifiers),
        "runs": line.run_count,
        "differences": "; ".join(line.differences),
    }
    if line.is_quoted:
        record |= {"source": "quoted", "caveats": " ".join(results.caveats)}
    else:
        record["source"] = "measured" if line.run_count else "not run"
        if line.run_count and results.has_paper:
            record["comparable"] = "no" if line.differences else "yes"
        if parameter_cell := line.cells.get((None, "params_m")):
            record["sizes_from"] = "zoo" if parameter_cell.is_from_zoo else "run"
        if (None, "ms") in line.cells:
            record |= {"timed_on": results.device_name, "latency_method": LATENCY_METHOD}
    for column in line.cells.keys() & list_all_columns(results):
        cell, field = line.cells[column], _get_field_name(column)
        record[field] = f"{cell.value:f}" if isinstance(cell.value, Decimal) else f"{cell.value:.4f}"
        if cell.std is not None:
            record[f"{field}_std"] = f"{cell.std:.4f}"
    return record
