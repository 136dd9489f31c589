"""Draws as one labelled array, and conversion to and from an ArviZ trace."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, build_unknown_name_error, format_list

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Variable:
    """An array of parameters in a trace, with the coordinates of each of its dimensions."""

    name: str
    coordinates: Mapping[str, Sequence[Any] | np.ndarray] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coordinates.values()))

    @property
    def labels(self) -> list[str]:
        cells = product(*self.coordinates.values())
        labels = [
            f"{self.name}[{', '.join(map(str, cell))}]" if cell else self.name for cell in cells
        ]
        return list(make_labels_unique(labels))


@dataclass(frozen=True, eq=False)
class Chains:
    values: np.ndarray
    """(chains, draws, parameters): the variables, flattened and concatenated."""
    labels: tuple[str, ...]
    variables: tuple[Variable, ...]
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Sampler statistics, each (chains, draws), under PyMC's names."""
    notes: tuple[str, ...] = ()
    """What was dropped or reinterpreted when the draws were read."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", make_labels_unique(self.labels))
        self.values.flags.writeable = False

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[Variable, np.ndarray], stats: Mapping[str, np.ndarray]
    ) -> Chains:
        """Join arrays whose first two axes are chain and draw."""
        flat = [a.reshape(*a.shape[:2], int(np.prod(v.shape))) for v, a in arrays.items()]
        labels = tuple(label for variable in arrays for label in variable.labels)
        return cls(np.concatenate(flat, axis=2, dtype=float), labels, tuple(arrays), stats)

    @classmethod
    def from_trace(cls, trace: xr.DataTree, prefix: str = "") -> Chains:
        """Read the groups `posterior` and `sample_stats`, whose names start with `prefix`."""
        if f"{prefix}posterior" not in trace.children:
            raise PosterityError("The trace has no posterior group, so there are no draws in it.")
        arrays, posterior = {}, trace[f"{prefix}posterior"].dataset
        numeric = _get_numeric_draws(posterior)
        for name, array in numeric.items():
            coordinates = {str(dim): array[dim].to_numpy() for dim in array.dims[2:]}
            values = array.to_numpy()
            if values.dtype.kind == "c":
                coordinates[f"{name}_part"] = np.array(["real", "imag"])
                values = np.stack([values.real, values.imag], axis=-1)
            arrays[Variable(name, coordinates)] = values
        if not any(array.size for array in arrays.values()):
            raise PosterityError("The posterior holds no numbers with dimensions chain and draw.")
        chains = cls.from_arrays(arrays, get_sample_stats(trace, prefix))
        if skipped := [name for name in posterior.data_vars if str(name) not in numeric]:
            note = f"Could not check {format_list(skipped)}: not numeric, or not by chain and draw."
            return replace(chains, notes=(note,))
        return chains

    def __getitem__(self, label: str) -> np.ndarray:
        return self.values[:, :, self.labels.index(label)]

    def get_parameter_draws(self, labels: Sequence[str]) -> np.ndarray:
        """Return a copy of the draws of `labels`, of shape (parameters, chains, draws)."""
        indices = {label: index for index, label in enumerate(self.labels)}
        selected = np.moveaxis(self.values, 2, 0)[[indices[label] for label in labels]]
        return np.ascontiguousarray(selected)

    def split_by_variable(self) -> dict[Variable, np.ndarray]:
        """Return each variable's draws, of shape (chains, draws, *variable.shape)."""
        stops = np.cumsum([np.prod(variable.shape, dtype=int) for variable in self.variables])
        parts = zip(self.variables, np.split(self.values, stops[:-1], axis=2), strict=True)
        return {
            variable: part.reshape(*part.shape[:2], *variable.shape) for variable, part in parts
        }

    def group_labels(self) -> list[tuple[str, ...]]:
        """Return the labels of each of `variables`."""
        labels = iter(self.labels)
        return [tuple(islice(labels, math.prod(variable.shape))) for variable in self.variables]

    def select(self, labels: Sequence[str], start: int = 0) -> Chains:
        """Return the chains of `labels`, from the draw with index `start` onward."""
        values = np.moveaxis(self.get_parameter_draws(labels), 0, 2)[:, start:]
        stats = {name: stat[:, start:] for name, stat in self.stats.items()}
        return Chains(values, tuple(labels), tuple(map(Variable, labels)), stats, self.notes)

    @property
    def index(self) -> pd.MultiIndex:
        chain_count, draw_count, _ = self.values.shape
        return pd.MultiIndex.from_product(
            [range(chain_count), range(draw_count)], names=["chain", "draw"]
        )

    def table(self) -> pd.DataFrame:
        flat = self.values.reshape(-1, len(self.labels))
        return pd.DataFrame(flat, self.index, list(self.labels), copy=True)

    def to_datasets(self) -> dict[str, xr.Dataset]:
        """Return the `posterior` and `sample_stats` groups of a trace."""
        import xarray as xr

        chain_count, draw_count, _ = self.values.shape
        axes: dict[str, Any] = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
        arrays, coordinates = {}, dict(axes)
        for variable, values in self.split_by_variable().items():
            arrays[variable.name] = ((*axes, *variable.coordinates), values.copy())
            coordinates |= {
                dim: _build_coordinate(coordinate)
                for dim, coordinate in variable.coordinates.items()
            }
        groups = {"posterior": xr.Dataset(arrays, coordinates)}
        if self.stats:
            stats = {name: (tuple(axes), values.copy()) for name, values in self.stats.items()}
            groups["sample_stats"] = xr.Dataset(stats, axes)
        return groups


def resolve_labels(labels: Sequence[str], names: str | Iterable[str]) -> list[str]:
    """Return the `labels` that `names` select, where 'theta' selects every theta[...]."""
    known_labels, selected = set(labels), []
    for name in names if isinstance(names, Iterable) and not isinstance(names, str) else [names]:
        if not isinstance(name, str):
            raise build_unknown_name_error("parameter", name, labels)
        matches = (
            [name]
            if name in known_labels
            else [label for label in labels if label.startswith(f"{name}[")]
        )
        if not matches:
            raise build_unknown_name_error("parameter", name, labels)
        selected += matches
    return list(dict.fromkeys(selected))


def make_labels_unique(labels: Sequence[str]) -> tuple[str, ...]:
    """Return `labels` with each repeat numbered: mu[a], mu[a#2]. Coordinates need not be unique."""
    used_labels = set(labels)
    if len(used_labels) == len(labels):
        return tuple(labels)
    counts: Counter[str] = Counter()
    unique_labels = []
    for label in labels:
        unique_label, stem = label, label.removesuffix("]")
        while counts[label] and unique_label in used_labels:
            counts[label] += 1
            unique_label = f"{stem}#{counts[label]}{label[len(stem) :]}"
        counts[label] = max(counts[label], 1)
        used_labels.add(unique_label)
        unique_labels.append(unique_label)
    return tuple(unique_labels)


def get_sample_stats(trace: xr.DataTree, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the numeric variables of the sample_stats group, with names and shapes as stored."""
    if f"{prefix}sample_stats" not in trace.children:
        return {}
    stats = _get_numeric_draws(trace[f"{prefix}sample_stats"].dataset)
    return {name: array.to_numpy() for name, array in stats.items()}


def _build_coordinate(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Return `values` as an array, with tuples converted to text for netCDF."""
    has_tuples = any(isinstance(value, tuple) for value in values)
    return np.asarray(list(map(str, values)) if has_tuples else values)


def _get_numeric_draws(group: xr.Dataset) -> dict[str, xr.DataArray]:
    arrays = {}
    for name, array in group.data_vars.items():
        if array.dtype.kind == "O":
            with suppress(TypeError, ValueError):
                array = array.astype(float)
        if {"chain", "draw"} <= set(array.dims) and array.dtype.kind in "biufc":
            arrays[str(name)] = array.transpose("chain", "draw", ...)
    return arrays
