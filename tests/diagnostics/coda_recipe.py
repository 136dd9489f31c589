"""Writes coda_values.csv. It needs R with coda (Debian's r-cran-coda); the tests do not.

python -m tests.diagnostics.coda_recipe
"""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from tests.diagnostics.synthetic_chains import autoregressive

VALUES_PATH = Path(__file__).with_name("coda_values.csv")
LENGTHS = (100, 333, 1000, 2005)
R_SCRIPT = """
suppressMessages(library(coda))
draws <- read.csv("stdin")
rows <- lapply(split(draws, draws$length), function(part) {
  chain <- mcmc(part[, -1])
  distance <- apply(chain, 2, function(y) {
    n <- length(y)
    sum(cumsum(y - mean(y))^2) / n^2 / spectrum0.ar(y[ceiling(n / 2):n])$spec
  })
  data.frame(length = part$length[1], parameter = colnames(chain),
             distance, z = geweke.diag(chain)$z, unclass(heidel.diag(chain)))
})
write.csv(do.call(rbind, rows), row.names = FALSE, quote = FALSE)
"""


def simulate_series(length):
    rng, time = np.random.default_rng(length), np.arange(length) / length
    stationary = {f"ar{r}": autoregressive(rng, r / 10, (length,)) for r in (0, 5, 9)}
    return pd.DataFrame(
        stationary
        | {
            "antithetic": 100 + autoregressive(rng, -0.6, (length,)),
            "skewed": np.exp(stationary["ar5"]),
            "transient": stationary["ar0"] + 20 * np.exp(-time * 20) / np.sqrt(length / 100),
            "drifting": stationary["ar0"] + 25 * time / np.sqrt(length),
        }
    )


if __name__ == "__main__":
    draws = pd.concat({n: simulate_series(n) for n in LENGTHS}, names=["length", None]).droplevel(1)
    command = ["Rscript", "-e", R_SCRIPT.strip()]
    VALUES_PATH.write_text(subprocess.check_output(command, input=draws.to_csv(), text=True))
