"""`posterity proportion`."""

import re
from typing import Annotated, Any

from typer import Argument, Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.options import (
    AsJson,
    IntervalOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result
from posterity.exceptions import PosterityError

_COUNTS_PATTERN = re.compile(r"(?:(.+)=)?\s*(\d+)\s*/\s*(\d+)")


@app.command()
@expand_option_groups
def proportion(
    counts: Annotated[
        list[str],
        Argument(
            metavar="COUNTS... | DATA",
            help="SUCCESSES/TRIALS, once per batch; NAME=SUCCESSES/TRIALS, once per arm; or a "
            "table, with --column.",
        ),
    ],
    *,
    prior: Annotated[str, Option(help="The prior of each rate.")] = "Beta(1, 1)",
    test: Annotated[float | None, Option(help="A rate to test against, such as 0.5.")] = None,
    alternative: Annotated[str, Option(help="two-sided, greater or less.")] = "two-sided",
    baseline: Annotated[
        str | None,
        Option(help="The arm to measure from, if not the first (with --by, in sorted order)."),
    ] = None,
    column: Annotated[str | None, Option(help="The table's column of outcomes.")] = None,
    by: Annotated[str | None, Option(help="The table's column that names the arms.")] = None,
    event: Annotated[str | None, Option(help="The outcome that counts as a success.")] = None,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Estimate or test a proportion, or compare the arms of an A/B test. All is exact.

    \b
    Examples:
      posterity proportion 58/100 --test 0.5 --alternative greater --report coin.html
      posterity proportion A=120/1000 B=150/1000
      posterity proportion data/mtcars.csv --column vs --by am
    """
    from posterity.models.priors.parser import parse_prior

    check_outputs(counts if column else [], overwrite, report=report, tables=[table])
    if test is None and alternative != "two-sided":
        raise PosterityError("--alternative needs a rate to test against, as in --test 0.5.")
    if column is None and (by or event):
        raise PosterityError("--by and --event are for a table. Name its outcomes with --column.")
    if column is not None and len(counts) > 1:
        raise PosterityError("--column takes one table, in place of counts.")
    if column is None:
        read_options.require_unset()
        data = _parse_counts(counts)
    else:
        data, event = _count_events(read_options.read_table(counts[0]), column, by, event)
    interval_arguments, heading = vars(interval_options), event and f"A success is {event}"
    model, test_result, facts = _analyze_counts(
        data, parse_prior(prior), test, alternative, baseline
    )
    summary = model.summary(**interval_arguments)
    emit_result(
        test_result or model,
        content={
            "summary": summary,
            **interval_arguments,
            "prior": model.prior.parameters,
            "event": event,
        }
        | facts,
        as_json=as_json,
        overwrite=overwrite,
        text="\n\n".join(
            str(part) for part in (heading, model.text(**interval_arguments), test_result) if part
        ),
        title=heading,
        report=report,
        table=table,
        frame=summary,
        **interval_arguments,
    )


def _analyze_counts(
    data: Any, prior: Any, value: float | None, alternative: str, baseline: str | None
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the model, the test result (None if not requested), and their JSON fields."""
    if isinstance(data, dict):
        if value is not None:
            raise PosterityError(
                "--test is for one proportion. Arms are tested against each other."
            )
        arms = po.proportions(data, prior, baseline=baseline)
        return arms, None, {"baseline": arms.baseline, "bayes_factor": arms.to_dict()}
    if baseline is not None:
        raise PosterityError("--baseline is for arms, such as A=120/1000 B=150/1000.")
    model = po.proportion(data[0], data[1], prior)
    test_result = None if value is None else model.test(value, alternative=alternative)
    facts = {"successes": model.successes, "trials": model.trials}
    estimates = {
        "posterior": model.posterior.parameters,
        "bayes_factor": test_result and test_result.to_dict(),
    }
    return model, test_result, {**facts, **estimates}


def _parse_counts(texts: list[str]) -> Any:
    """Return (successes, trials), or a dict of such pairs by arm."""
    if len(texts) == 2 and all(map(str.isdecimal, texts)):
        texts = ["/".join(texts)]
    matches = [match for text in texts if (match := _COUNTS_PATTERN.fullmatch(text.strip()))]
    names = [match[1] for match in matches if match[1]]
    if len(matches) < len(texts) or 0 < len(set(names)) < len(texts):
        raise PosterityError(
            "Write counts as 58/100, or give each arm its own name, as in A=120/1000 B=150/1000. "
            "For a table, name its outcomes with --column."
        )
    pairs = [(int(match[2]), int(match[3])) for match in matches]
    return dict(zip(names, pairs, strict=True)) if names else tuple(zip(*pairs, strict=True))


def _count_events(table: Any, column: str, by: str | None, event: str | None) -> Any:
    import pandas as pd

    from posterity.io.category_codes import require_distinct_codes
    from posterity.io.columns import build_missing_values_error, encode_events, select_columns

    table = select_columns(table, list(dict.fromkeys([column, by or column])))
    if table.isna().to_numpy().any():
        raise build_missing_values_error(table.isna(), "Fill them in, or remove those rows.")
    outcomes, event = encode_events(table[column], event)
    if by is None:
        return (outcomes, None), f"{column} = {event}"
    require_distinct_codes(table[by])
    arms = pd.Series(outcomes, table.index).groupby(table[by])
    return {
        str(arm): (arm_outcomes.sum(), len(arm_outcomes)) for arm, arm_outcomes in arms
    }, f"{column} = {event}"
