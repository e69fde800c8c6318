"""Comparing two lists of labels, and telling whether dates run forwards."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxonline.core.errors import DataError
from cvxonline.core.primitives import Array

if TYPE_CHECKING:
    from pandas import Index, Timestamp

# Other spellings of a date, such as 01/02/2024, do not say which is the month.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)")
_BY_POSITION = "Give them the same labels, or pass .to_numpy() to pair them by position."


def order_of(own: Index, wanted: Index) -> Array | slice | None:
    """Where each of `wanted` is in `own`: a slice if in the same place, None if no match."""
    if len(own) != len(wanted):
        return None
    if own.dtype == wanted.dtype and own.equals(wanted):
        return slice(None)
    own, wanted = _comparable(own, wanted)
    if own.equals(wanted):
        return slice(None)
    if not (own.is_unique and wanted.is_unique):
        return None
    order = own.get_indexer(wanted)
    return None if (order < 0).any() else order


def overlap(own: Index, other: Index) -> bool:
    """Whether they have a label in common."""
    own, other = _comparable(own, other)
    return bool(own.isin(other).any())


def mismatch(own: Index, other: Index) -> str:
    """Why `order_of` found no match, and what to do about it."""
    own, other = _comparable(own, other)
    if {each.tz is None for each in (own, other) if hasattr(each, "tz")} == {True, False}:
        return "one has a time zone and the other has none. Give both one, with .tz_localize."
    lone = [*own[~own.isin(other)][:1].tolist(), *other[~other.isin(own)][:1].tolist()]
    if lone:
        shown = " and ".join(map(_shown, lone))
        return f"{shown} {'are each' if lone[1:] else 'is'} in only one. {_BY_POSITION}"
    repeated = own[own.duplicated()].append(other[other.duplicated()]).tolist()[0]
    return f"their orders differ, and {_shown(repeated)} is repeated. {_BY_POSITION}"


def are_counts(labels: Index) -> bool:
    """Whether they are whole numbers, which two unrelated things may well share."""
    return labels.dtype.kind in "iu"


def are_default(labels: Index) -> bool:
    """Whether they are the 0, 1, 2 and so on that pandas gives to what has no labels."""
    return are_counts(labels) and np.array_equal(labels, np.arange(len(labels)))


def have_slid(own: Index, earlier: Index) -> bool:
    """Whether they are a window on a series, in which every number or date has moved one way."""
    new, old = (_places(each) for each in (own, earlier))
    if new is None or old is None:
        return False
    return bool((new > old).all() or (new < old).all())


def date_of(label: object) -> Timestamp | None:
    """The time that a label stands for, if any. Of several levels, the first counts."""
    if isinstance(label, tuple) and label:
        return date_of(label[0])
    if label is None or isinstance(label, int | float):
        return None
    import pandas as pd

    if isinstance(label, pd.Period):
        return label.start_time
    if isinstance(label, str) and _ISO_DATE.match(label):
        label = pd.to_datetime(label, format="ISO8601", errors="coerce")
    is_date = isinstance(label, datetime.date | np.datetime64) and not pd.isna(label)
    return pd.Timestamp(label) if is_date else None


def latest_date(
    labels: Iterable[Any], latest: Timestamp | None = None, first: int = 0
) -> Timestamp | None:
    """The last date among the labels of the rounds from `first + 1`. Raises if one goes back."""
    for number, date in enumerate(map(date_of, labels), first + 1):
        if date is None:
            continue
        if latest is not None and (date.tz is None) != (latest.tz is None):
            raise DataError(
                f"Round {number} is dated {date}, after {latest}. Give all the dates a time zone, "
                "or none."
            )
        if latest is not None and date < latest:
            raise DataError(
                f"The dates run backwards: round {number} is dated {date}, after {latest}. The "
                "learner would see the future. Sort by date, as .sort_index() does, or leave the "
                "dates out if the order is meant."
            )
        latest = date
    return latest


def require_forwards(index: Index) -> None:
    """Raise if the labels of the rounds are dates, and one is earlier than the one before."""
    first = index.get_level_values(0)
    is_sorted = first.dtype != object and first.is_monotonic_increasing
    if first.dtype.kind not in "biuf" and not (is_sorted and first.dtype != "category"):
        latest_date(first)


def _places(labels: Index) -> Array | None:
    """Where on a line the labels lie, if they are numbers or times."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy(float, na_value=np.nan)
    if labels.dtype.kind == "m":
        return labels.total_seconds().to_numpy()
    seconds = [date.timestamp() for date in map(date_of, labels) if date is not None]
    return np.array(seconds) if len(seconds) == len(labels) else None


def _comparable(own: Index, other: Index) -> tuple[Index, Index]:
    """Both as flat indexes, in which two spellings of a label are equal."""
    import pandas as pd

    if own.nlevels > 1 and None not in own.names and set(own.names) == set(other.names):
        own = own.reorder_levels(other.names) if len(set(own.names)) == own.nlevels else own

    pair = [each.to_flat_index() for each in (own, other)]
    pair = [each.astype(object) if each.dtype == "category" else each for each in pair]
    if any(each.inferred_type in ("date", "datetime", "datetime64") for each in pair):
        pair = list(map(_instants, pair))
    # A file's header holds the number 1 as "1".
    if sum(each.inferred_type == "string" for each in pair) == 1:
        pair = [pd.Index(list(map(str, each.tolist()))) for each in pair]
    return pair[0], pair[1]


def _instants(labels: Index) -> Index:
    """Dates of any spelling as a DatetimeIndex, in UTC if they have a zone."""
    import pandas as pd

    if isinstance(labels, pd.DatetimeIndex):
        return labels.tz_convert("UTC") if labels.tz else labels
    dates = [date for date in map(date_of, labels) if date is not None]
    zoned = {date.tz is not None for date in dates}
    is_uniform = len(dates) == len(labels) and len(zoned) == 1
    return pd.to_datetime(dates, utc=zoned.pop()) if is_uniform else labels


def _shown(label: object) -> str:
    return repr(label) if isinstance(label, str) else str(label)
