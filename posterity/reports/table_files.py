"""Recognises the CSV and Markdown files that `po.export` wrote."""

import csv
import re
from pathlib import Path

from posterity._utils.atomic_write import OutputKind, read_head

BYTE_ORDER_MARK = "\ufeff"
MARKDOWN_MARKER = "<!-- Written by posterity. A later export replaces this file. -->"

# CSV has no comments, so the header must end in a result's columns. A column that a user has
# appended breaks the match.
_RESULT_HEADERS = (
    r".*,found,needed,result",
    r"label,mode",
    r"label,elpd,se,(p_eff,deviance|rows,refits)",
    r"label,p_positive,p_direction",
    r"label,prior,posterior",
    r"label,prior,likelihood,finding",
    r".*,elpd_diff,se_diff,weight(,log_evidence,evidence_error,probability)?",
    r".*,log_evidence,error,method,probability",
    r".*,log_bf10,bf10,bf01,evidence,favours",
    r".*,q95,exact_q95,z_q95,ok",
    r".*,ess_per_second,r_hat,verdict(,exact_z,exact_error,exact_ok)?",
    r".*,mean_rank,in_90,p_value,ok",
    r".*,log_likelihood,log_ratio,weight,relative(,mse|,rss|,error)*",
    r".*,mse_mean_only,mse_ratio,correlation,outliers,ok",
    r"(strength|rows),training,(validation|log_evidence)(,se)?",
    r"strength,squared_bias,variance,total",
    r"strength,Intercept,.*",
    r".*,verdict,problems,advice,notes,sampler,seed,resumed",
    r"check,test,statistic,p_value,passed",
    r".*,cumulative_mean,cumulative_sd,cumulative_lower,cumulative_upper",
)
_RESULT_HEADER = re.compile("|".join(_RESULT_HEADERS), re.DOTALL)
_MARKDOWN = re.compile(
    r"\| (?P<header>.*) \|\n\|(?: (?::---|---:) \|)+\n(?:\| .* \|\n)*"
    r"(?P<interval>\nEach interval is a .* interval\.\n)?(?:\nThe event is .*\.\n)?"
    rf"(?P<marker>\n{re.escape(MARKDOWN_MARKER)}\n)?"
)


def is_exported_table(path: Path) -> bool:
    """Return whether `path` holds an exported table, with no text or column appended to it."""
    head = read_head(path).decode(errors="replace")
    if head.startswith(BYTE_ORDER_MARK):
        return _has_result_columns(head.removeprefix(BYTE_ORDER_MARK))
    if not head.startswith("| "):
        return False
    match = _MARKDOWN.fullmatch(path.read_text(encoding="utf-8", errors="replace"))
    if match is None:
        return False
    # Earlier releases wrote no marker.
    header = match["header"].replace(" | ", ",")
    return bool(match["marker"] or match["interval"] or _RESULT_HEADER.fullmatch(header))


def _has_result_columns(text: str) -> bool:
    rows = csv.reader(text.splitlines(keepends=True))
    try:
        header, first_row = next(rows, []), next(rows, [])
    except csv.Error:
        return False
    if header[-2:] == ["prob", "interval"] or header[-3:] == ["prob", "interval", "event"]:
        return dict(zip(header, first_row, strict=False)).get("interval", "hdi") in ("hdi", "eti")
    return bool(_RESULT_HEADER.fullmatch(",".join(header)))


TABLE = OutputKind("a table of posterity's results", is_exported_table)
