from .chains import autocorrelation as autocorrelation
from .chains import trace as trace
from .many import many as many
from .marginals import exact as exact
from .marginals import posterior as posterior
from .over_time import paths as paths
