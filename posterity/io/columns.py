"""Validates and converts columns before a formula is evaluated."""

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.io.category_codes import require_distinct_codes
from posterity.io.cells import format_rows, require_categorical_text

_NUMERIC_DTYPES = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")
_TEXT_DTYPES = ("string", "mixed", "mixed-integer", "categorical")
_BINARY_ENCODINGS = ({"no": 0, "yes": 1}, {"n": 0, "y": 1}, {"false": 0, "true": 1})


def select_columns(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the named columns, with blank text replaced by missing values."""
    labels, indices_by_name = table.columns.tolist(), dict[str, list[int]]()
    for index, label in enumerate(labels):
        indices_by_name.setdefault(str(label), []).append(index)
    for name in names:
        if name not in indices_by_name:
            raise build_unknown_name_error("column", name, labels)
        if len(indices_by_name[name]) > 1:
            raise PosterityError(f"Several columns are called {name!r}. Rename all but one.")
    selected = table.take([indices_by_name[name][0] for name in names], axis=1)
    if table.columns.dtype != "str":
        selected.columns = pd.Index(names)
    for name, dtype in zip(names, selected.dtypes, strict=True):
        if dtype.kind == "O" and (is_blank := selected[name].isin(["", " "])).any():
            selected[name] = selected[name].mask(is_blank)
    return selected


def build_missing_values_error(is_missing: pd.DataFrame, hint: str) -> PosterityError:
    """Return the error that lists the cells flagged in `is_missing`, followed by `hint`."""
    locations = (
        f"{name!r} in {format_rows(is_missing.index[is_missing[name]])}"
        for name in is_missing
        if is_missing[name].any()
    )
    return PosterityError(f"Values are missing: {'; '.join(locations)}. {hint}")


def is_numeric_column(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf" or infer_dtype(column) in _NUMERIC_DTYPES


def to_numbers(column: pd.Series) -> pd.Series:
    """Return `column` as finite floats, so that powers and products of integers cannot overflow."""
    if not is_numeric_column(column):
        if infer_dtype(column) not in _TEXT_DTYPES:
            raise _build_dtype_error(column)
        text = column.astype("str")
        is_invalid = pd.to_numeric(text, errors="coerce").isna()
        require_categorical_text(text)
        location = (
            f" ({text[is_invalid].iloc[0]!r} in {format_rows(text.index[is_invalid])})"
            if any(is_invalid)
            else ""
        )
        raise PosterityError(
            f"Column {column.name!r} must hold numbers, but holds text{location}. Convert it first."
        )
    numbers = column if column.dtype == np.float64 else column.astype("float64")
    require_finite(numbers.to_numpy(), f"Column {column.name!r}", column.index)
    return numbers


def to_categories(column: pd.Series, declared: bool) -> pd.Series:
    """Return `column` as text or categories. Unless `declared`, numeric text is an error."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if not declared and infer_dtype(column) not in _TEXT_DTYPES:
        raise _build_dtype_error(column)
    text = column.astype("str")
    if not declared:
        require_categorical_text(text)
        if len(text) > 20 and text.iloc[:1000].is_unique and text.is_unique:
            raise PosterityError(
                f"Column {column.name!r} is text that differs in every row, so each row would "
                f"get its own coefficient. Leave it out, or write C({column.name}) if you mean it."
            )
    return text


def encode_events(column: pd.Series, event: object) -> tuple[np.ndarray, str]:
    """Return a two-class response as 0 and 1, and the name of the class encoded as 1.

    The default `event` is 1, True or yes. Other classes require `event`, even if only one occurs.
    """
    codes, distinct = pd.factorize(column)
    if set(distinct) != {0, 1}:
        require_distinct_codes(column)
    classes = [_format_class_name(value) for value in distinct]
    class_list = format_list(sorted(classes))
    if len(classes) > 2 >= len({name.strip().casefold() for name in classes}):
        raise PosterityError(
            f"The response {column.name!r} spells its classes in several ways: {class_list}. "
            "Spell each one way, as with .str.strip().str.lower()."
        )
    if len(classes) > 2:
        raise PosterityError(
            f"The response {column.name!r} must have two classes, but has {len(classes)}: "
            f"{class_list}. Recode it, or compare it with one value, as in I(y == 'yes') ~ x."
        )
    casefolded = {name.casefold() for name in classes}
    encoding = next(
        (
            candidate
            for candidate in ({"0": 0, "1": 1}, *_BINARY_ENCODINGS)
            if casefolded <= candidate.keys()
        ),
        {},
    )
    if event is None:
        if not encoding or len(casefolded) < len(classes):
            raise PosterityError(
                f"The response {column.name!r} holds {class_list}, so it is not clear which class "
                f"is the event. Name it with event= (--event), such as event={max(classes)!r}."
            )
        positive = max(encoding, key=encoding.__getitem__)
        name = next((name for name in classes if name.casefold() == positive), positive)
    else:
        name = _format_class_name(event)
        if name not in classes and (len(classes) == 2 or name.casefold() not in encoding):
            raise PosterityError(
                f"The event {event!r} is not a class of {column.name!r}, which holds {class_list}."
            )
        name = next(
            (
                class_name
                for class_name in classes
                if encoding and class_name.casefold() == name.casefold()
            ),
            name,
        )
    return np.array([class_name == name for class_name in classes], dtype=float)[codes], name


def round_to_integers(values: np.ndarray) -> np.ndarray:
    """Return the nearest integers, or NaN where the difference exceeds floating-point error."""
    rounded = np.round(values) + 0.0
    return np.where(np.abs(values - rounded) <= 1e-9 + 1e-15 * np.abs(rounded), rounded, np.nan)


def to_counts(column: pd.Series, description: str, hint: str) -> np.ndarray:
    counts = round_to_integers(to_numbers(column).to_numpy())
    if (is_invalid := ~((counts >= 0) & (counts < 2**53))).any():
        other_count = is_invalid.sum() - 1
        raise PosterityError(
            f"{description} must be whole numbers, 0 or more, but {column.name!r} is "
            f"{column[is_invalid].iloc[0]} in {format_rows(column.index[is_invalid][:1])}"
            f"{f', and wrong in {other_count:,} more' if other_count else ''}. {hint}"
        )
    return counts


def require_finite(values: np.ndarray, description: str, index: pd.Index) -> None:
    is_invalid = ~np.isfinite(values)
    if is_invalid.any():
        raise PosterityError(
            f"{description} is infinite or undefined in {format_rows(index[is_invalid])}. "
            "Correct or remove those rows, or change the formula."
        )


def _format_class_name(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float | np.floating) else str(value)


def _build_dtype_error(column: pd.Series) -> PosterityError:
    return PosterityError(
        f"Column {column.name!r} holds {infer_dtype(column)} values, which are neither numbers "
        "nor categories. Convert it to one of those; dates can be given as time=."
    )
