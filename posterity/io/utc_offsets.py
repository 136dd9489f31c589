"""Local times from UTC offsets that were written with the times, where no zone is known."""

from dataclasses import dataclass
from datetime import timezone

import numpy as np
import pandas as pd

MAX_DAYLIGHT_SAVING_SHIFT = np.timedelta64(1, "h")


@dataclass(frozen=True, eq=False)
class UtcOffsets:
    """The offset at each fitted instant. It stays in force until the next one."""

    instants: np.ndarray
    """Sorted, in UTC."""
    offsets: np.ndarray

    @classmethod
    def from_rows(cls, local_times: pd.Series, offsets: pd.Series) -> UtcOffsets:
        is_written = offsets.notna().to_numpy()
        instants = (local_times.to_numpy() - offsets.to_numpy())[is_written]
        order = np.argsort(instants, kind="stable")
        return cls(instants[order], offsets.to_numpy()[is_written][order])

    @property
    def last_zone(self) -> timezone:
        return timezone(pd.Timedelta(self.offsets[-1]))

    def get_offsets(self, instants: np.ndarray) -> np.ndarray:
        """Return the offset in force at each of `instants`, which are in UTC."""
        return self.offsets[(np.searchsorted(self.instants, instants, side="right") - 1).clip(0)]

    def resolve(self, times: pd.Series, offsets: pd.Series | None) -> tuple[pd.Series, pd.Series]:
        """Return the instants and the local times of rows with `times` and written `offsets`.

        A row keeps its offset if that could be the fitted zone's. Others get the one in force.
        """
        given_offsets = (
            np.full(len(times), np.timedelta64("NaT", "s")) if offsets is None else offsets
        )
        given_offsets, local = np.asarray(given_offsets), times.dt.tz_localize(None).to_numpy()
        is_utc = str(times.dt.tz) == "UTC"
        if times.dt.tz is not None:
            given_offsets = local - times.dt.tz_convert(None).to_numpy()
        default_offsets = self.get_offsets(local - self.get_offsets(local - self.offsets[-1]))
        instants = local - np.where(np.isnat(given_offsets), default_offsets, given_offsets)
        offset_range = np.maximum(given_offsets, self.offsets.max()) - np.minimum(
            given_offsets, self.offsets.min()
        )
        is_new = (instants < self.instants[0]) | (instants > self.instants[-1])
        is_local = np.isin(given_offsets, self.offsets) | (
            is_new & (offset_range <= MAX_DAYLIGHT_SAVING_SHIFT)
        )
        resolved = np.where(is_local & (not is_utc), given_offsets, self.get_offsets(instants))
        local = np.where(np.isnat(given_offsets), local, instants + resolved)
        aware = pd.Series(instants, times.index, name=times.name).dt.tz_localize("UTC")
        return aware.dt.tz_convert(self.last_zone), pd.Series(local, times.index, name=times.name)
