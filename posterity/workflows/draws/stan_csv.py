"""The CSV files of CmdStan, and the sample files of RStan and PyStan 2."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO

import pandas as pd

from posterity.diagnostics.chains import Chains
from posterity.diagnostics.sampler_stats import apply_depth_limit
from posterity.exceptions import PosterityError
from posterity.workflows.draws.tables import convert_table
from posterity.workflows.draws.variables import build_non_mcmc_error

_SETTING = re.compile(rb"^#[ \t]*(\w+)[ \t]*=[ \t]*([^\s(]+)", re.MULTILINE)
_SIGNATURE = re.compile(
    rb'^"?(lp|log_p|lp_approx)__\b|^#\s*stan_version_major\s*=|^#\s*method\s*=\s*'
    rb"(optimize|variational|laplace|pathfinder|generate_quantities|log_prob|diagnose)\b",
    re.MULTILINE,
)
_DATA_LINE = re.compile(rb"^[^#\s]", re.MULTILINE)
_ADAPTATION_END = re.compile(rb"^#\s*Adaptation terminated", re.MULTILINE)
# RStan writes no method, but names the algorithm or the sampler.
_NON_MCMC_ALGORITHMS = ("fixed_param", "meanfield", "fullrank", "lbfgs", "bfgs", "newton")


def is_stan_csv(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is Stan's output, from any method."""
    return b"#" in prefix and _SIGNATURE.search(prefix.removeprefix(codecs.BOM_UTF8)) is not None


def parse_stan_csv(content: bytes) -> Chains:
    """Return the post-warm-up draws of one complete chain."""
    content = content.removeprefix(codecs.BOM_UTF8)
    settings = {
        name.decode(): value.decode(errors="replace").lower()
        for name, value in _SETTING.findall(content)
    }
    _require_mcmc(settings)
    try:
        # Stan's own format is fixed, so nothing about it needs guessing.
        table = pd.read_csv(BytesIO(content), comment="#", skipinitialspace=True)
        if not isinstance(table.index, pd.RangeIndex):
            raise ValueError("its rows are longer than its header.")
        table = table.dropna(how="all").astype(float)
        warmup_count, expected_count = _count_expected_rows(settings)
        max_treedepth = int(settings.get("max_depth", settings.get("max_treedepth", 0)))
    except (ValueError, ZeroDivisionError) as error:
        raise PosterityError(f"It is a damaged Stan file: {error}".strip()) from None
    if not {"lp__", "log_p__"}.intersection(table.columns):
        raise PosterityError("Its columns are not as Stan writes them. Use the original file.")

    # Some interfaces write the warm-up whatever save_warmup says, so the rows take precedence.
    if marker := _ADAPTATION_END.search(content):
        warmup_count = max(len(_DATA_LINE.findall(content, 0, marker.start())) - 1, 0)
    elif settings.get("save_warmup") not in ("1", "true"):
        warmup_count = warmup_count if len(table) - warmup_count == expected_count else 0
    table = table.iloc[warmup_count:]
    if expected_count is not None:
        _require_draw_count(len(table), expected_count)

    # Stan's names cannot start with a dot, so these two clash with none.
    keys = {".chain": 0, ".draw": range(len(table))}
    chains = convert_table(table.rename(columns=_format_label).assign(**keys))
    if not max_treedepth:
        return chains
    return replace(chains, stats=apply_depth_limit(chains.stats, max_treedepth))


def _require_mcmc(settings: Mapping[str, str]) -> None:
    if not (method := settings.get("method", "sample")).startswith("sampl"):
        raise build_non_mcmc_error(f"Stan's {method} method")
    for name in ("algorithm", "sampler_t"):
        if settings.get(name) in _NON_MCMC_ALGORITHMS:
            raise build_non_mcmc_error(f"Stan's {settings[name]} algorithm")


def _count_expected_rows(settings: Mapping[str, str]) -> tuple[int, int | None]:
    """Return the rows of a saved warm-up, and of the draws (None if `settings` do not say)."""
    thin = int(settings.get("thin", 1))
    warmup = int(settings.get("num_warmup", settings.get("warmup", 0)))
    if "num_samples" in settings:
        iterations = int(settings["num_samples"])
    elif "iter" in settings:
        iterations = int(settings["iter"]) - warmup
    else:
        return -(-warmup // thin), None
    return -(-warmup // thin), -(-iterations // thin)


def _require_draw_count(draw_count: int, expected_count: int) -> None:
    if draw_count < expected_count:
        raise PosterityError(
            f"It holds {draw_count:,} of the {expected_count:,} draws that Stan was asked for, so "
            "the run was interrupted or is still going. Let it finish."
        )
    if draw_count > expected_count:
        raise PosterityError(
            f"It holds {draw_count:,} draws where its header declares {expected_count:,}, so it "
            "may include warm-up or several chains. Pass each chain's original file."
        )


def _format_label(name: str) -> str:
    """Return theta.1.2 as theta[1,2], the notation of the Stan program."""
    variable, *indexes = name.split(".")
    return f"{variable}[{','.join(indexes)}]" if indexes else name
