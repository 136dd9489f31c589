"""Matching of a scenario's rows to the observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.analysis.scenarios.observed import ScoredObservations, is_row_counter, is_text_index
from posterity.analysis.scenarios.sources import ScenarioBlock
from posterity.exceptions import PosterityError, format_count, format_list
from posterity.formula.design_builder import SITE_COLUMNS
from posterity.io.cells import format_rows


@dataclass(frozen=True, eq=False)
class RowMatcher:
    """Matches a fit's rows to a scenario's: by site, by index, or by position if unlabelled."""

    observed: ScoredObservations
    all_observed: Sequence[ScoredObservations]
    """The observations of every fit being scored, including `observed`."""

    def match_rows(self, block: ScenarioBlock, is_first: bool) -> np.ndarray:
        if self.is_site_index(block.labels):
            return self._match_by_site(block.labels)
        if block.fit is None:
            self._require_same_sites()
        return self._match_by_index(block.labels, is_first)

    def _match_by_index(self, labels: pd.Index, is_first: bool) -> np.ndarray:
        observed_labels, used = self.observed.row_labels, self.observed.used
        required = observed_labels[used]
        indices_by_length = {
            len(required): np.arange(len(required)),
            len(observed_labels): np.flatnonzero(used),
        }
        if _is_unlabelled(labels) and len(labels) in indices_by_length:
            self._require_fitted_order(observed_labels, self.observed.sites)
        if labels.equals(observed_labels) or labels.equals(required):
            return indices_by_length[len(labels)]
        indices = _find_label_indices(required, labels)
        if _is_unlabelled(labels) and len(labels) in indices_by_length:
            if (indices >= 0).all() and not np.array_equal(indices, indices_by_length[len(labels)]):
                raise PosterityError(
                    "Its rows are numbered from 0, and the fit's have those numbers in another "
                    "order, so it is not clear which is which. Give it the fitted table's index."
                )
            return indices_by_length[len(labels)]
        # Two default RangeIndexes overlap by coincidence, unless other fits use the other rows.
        may_be_coincidence = _is_unlabelled(labels) and _is_unlabelled(observed_labels)
        if (indices >= 0).all() and (not may_be_coincidence or self._is_fully_observed(labels)):
            return indices
        if (
            _is_unlabelled(observed_labels)
            and len(labels) in indices_by_length
            and _is_sequential_index(labels, indices, is_first)
        ):
            self._require_fitted_order(labels)
            return indices_by_length[len(labels)]
        problem = f"It has {format_count(len(labels), 'row')}, for {len(required):,} observations"
        if labels.has_duplicates:
            problem += f", and repeats {format_rows(labels[labels.duplicated()].unique())}"
        elif required.is_unique and labels.nlevels == required.nlevels and (indices < 0).any():
            problem += f", and lacks {format_rows(required[indices < 0])}"
        raise PosterityError(
            f"{problem}. Give it one row for each, with the same index or 'site' column."
        )

    def _is_fully_observed(self, labels: pd.Index) -> bool:
        first, *rest = (observed.row_labels.to_flat_index() for observed in self.all_observed)
        return _has_all_labels(first.append(rest), labels)

    def is_matched_by_name(self, labels: pd.Index) -> bool:
        """Whether rows are matched by site or by text labels, so that their order is irrelevant."""
        required = self.observed.row_labels[self.observed.used]
        return self.is_site_index(labels) or (
            is_text_index(labels) and bool((_find_label_indices(required, labels) >= 0).all())
        )

    def is_positional(self, labels: pd.Index) -> bool:
        """Whether `labels` are unknown to the fit, or may only count rows after a shuffle."""
        observed_labels = self.observed.row_labels
        if not _has_all_labels(
            labels.to_flat_index(), observed_labels[self.observed.used].to_flat_index()
        ):
            return True
        return is_row_counter(labels, observed_labels.name)

    def is_site_index(self, labels: pd.Index) -> bool:
        """Whether these are values of the observations' site column, and not of their index."""
        observed_labels, sites, used = (
            self.observed.row_labels,
            self.observed.sites,
            self.observed.used,
        )
        if sites is None or labels.nlevels > 1:
            return False
        is_named, index = labels.name in SITE_COLUMNS, observed_labels.to_flat_index()
        if _is_unlabelled(labels) or _has_all_labels(labels, index[used]):
            return is_named and _has_all_labels(labels, sites[used])
        return is_named or (sites.isin(labels).any() and not _has_all_labels(index, labels))

    def _match_by_site(self, labels: pd.Index) -> np.ndarray:
        assert self.observed.sites is not None
        required = self.observed.sites[self.observed.used]
        if labels.has_duplicates:
            repeated = labels[labels.duplicated()].unique()
            raise PosterityError(f"It repeats the site {format_list(repeated)}. Give each one row.")
        if ((indices := labels.get_indexer(required)) < 0).any():
            raise PosterityError(
                f"It lacks the site {format_list(required[indices < 0])}. Give it a row for each "
                f"observed {required.name!r}."
            )
        return indices

    def _require_same_sites(self) -> None:
        """Raise if the fits map one row label to different sites, as separate files do."""
        observed_labels, sites = self.observed.row_labels, self.observed.sites
        for other in self.all_observed:
            if sites is not None and other.sites is not None:
                indices = _find_label_indices(observed_labels, other.row_labels)
                if not sites[indices >= 0].equals(other.sites[indices[indices >= 0]]):
                    raise PosterityError(
                        "The fits have different sites, and it does not say which its rows are "
                        f"of. Give it their {sites.name!r} column, or a table for each fit."
                    )

    def _require_fitted_order(self, *label_sets: pd.Index | None) -> None:
        """Raise if `label_sets` reorder the fitted rows, which makes unlabelled rows ambiguous."""
        design = self.observed.model.design
        fitted_label_sets = [design.table.index] + (
            [] if design.sites is None else [pd.Index(design.sites)]
        )
        for labels in label_sets:
            if labels is None or _is_unlabelled(labels):
                continue
            matches = [
                indices
                for fitted_labels in fitted_label_sets
                if ((indices := _find_label_indices(labels, fitted_labels)) >= 0).all()
            ]
            if matches and not any((np.diff(indices) > 0).all() for indices in matches):
                raise PosterityError(
                    "Either it or the observations have the fitted rows in another order, and "
                    "the other has no labels, so it is not clear which is which. Give both the "
                    "fitted table's index, or a 'site' column."
                )


def _find_label_indices(required: pd.Index, labels: pd.Index) -> np.ndarray:
    """Return each `required` label's index in `labels`; -1 if it is absent or ambiguous."""
    if labels.is_unique and required.is_unique and labels.nlevels == required.nlevels:
        return labels.get_indexer(required)
    return np.full(len(required), -1)


def _has_all_labels(labels: pd.Index, required: pd.Index) -> bool:
    return bool(required.isin(labels).all())


def _is_sequential_index(labels: pd.Index, indices: np.ndarray, is_first: bool) -> bool:
    """Whether `labels`, which are unknown to the fit, can be matched by position."""
    if labels.dtype.kind in "iu":
        steps = np.diff(labels)
        # Row numbers with a gap are the fit's own labels, with one of them missing.
        return bool((steps == 1).all() or ((steps > 0).all() and indices[0] < 0))
    return labels.is_unique and is_first


def _is_unlabelled(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))
