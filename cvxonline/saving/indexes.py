"""A pandas index as arrays and text, with its dates and time zone."""

from __future__ import annotations

import datetime
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import Index


def index_of(labels: list[Any]) -> Index | None:
    """The labels as an index, or None if no round has one."""
    if all(label is None for label in labels):
        return None
    import pandas as pd

    return pd.Index(labels, tupleize_cols=all(isinstance(label, tuple) for label in labels))


def index_record(index: Index | None) -> dict[str, Any] | None:
    """What a file holds of an index. A label of a kind that it has no form for becomes text."""
    if index is None:
        return None
    import pandas as pd

    if isinstance(index, pd.MultiIndex):
        levels = map(index.get_level_values, range(index.nlevels))
        return {"type": "levels", "values": list(map(index_record, levels))}
    record = {"name": _plain(index.name), "frequency": getattr(index, "freqstr", None)}
    if isinstance(index, pd.DatetimeIndex):
        instants = (index if index.tz is None else index.tz_convert(None)).to_numpy()
        return record | {"type": "times", "values": instants, "zone": _zone(index.tz)}
    if isinstance(index, pd.PeriodIndex):
        return record | {"type": "periods", "values": index.asi8}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        return record | {"type": "numbers", "values": index.to_numpy()}
    return record | {"type": "labels", "values": list(map(_plain, index.tolist()))}


def restore_index(record: dict[str, Any] | None) -> Index | None:
    """Undo `index_record`."""
    if record is None:
        return None
    import pandas as pd

    values = record["values"]
    if record["type"] == "levels":
        return pd.MultiIndex.from_arrays(list(map(restore_index, values)))
    if record["type"] == "periods":
        return pd.PeriodIndex.from_ordinals(values, freq=record["frequency"], name=record["name"])
    index = pd.Index(values, name=record["name"], tupleize_cols=False)
    if record.get("zone"):
        index = index.tz_localize("UTC").tz_convert(record["zone"])
    if record["frequency"]:
        # The name of a frequency leaves out its holidays, so the dates may not conform to it.
        with suppress(ValueError):
            index.freq = record["frequency"]
    return index


def _zone(zone: object) -> str | None:
    """The zone's name if it has one, and otherwise UTC, which keeps the instants."""
    if zone is None:
        return None
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


def _plain(label: object) -> object:
    import pandas as pd

    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if label is pd.NaT or label is pd.NA:
        return None
    if isinstance(label, np.number | np.bool_ | np.str_):
        return label.item()
    return label if isinstance(label, str | int | float | datetime.date | None) else str(label)
