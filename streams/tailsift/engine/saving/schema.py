"""Describes how a shard's arrays are laid out, and copies one layout into another by name.

So a field, a term or a sample may be added or dropped with no migration. What is new starts as zero.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Sample, State
from tailsift.engine.terms.slots import GROUP_STARTS, Slot

Arrays = dict[str, NDArray[Any]]

# The axes whose places have names, by array and field. Each is its field's first.
_NAMED_AXES = {
    ("samples", "keys"): "slots",
    ("models", "defaults"): "groups",
    **{("sites", field): "samples" for field in ("sampled", "sample_load", "sampled_at")},
}


class Array(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    fields: list[tuple[str, str, tuple[int, ...]]]  # name, type and shape; a plain array has one with no name

    def zeros(self) -> NDArray[Any]:
        name, kind, _ = self.fields[0]
        return np.zeros(self.shape, np.dtype(self.fields, align=True) if name else kind)


class Layout(msgspec.Struct, frozen=True):
    arrays: dict[str, Array]
    axes: dict[str, list[str]]


def arrays_of(state: Any, prefix: str = "") -> Arrays:
    found: Arrays = {}
    for name, part in state._asdict().items():
        found |= (
            {prefix + name: part} if isinstance(part, np.ndarray) else arrays_of(part, f"{prefix}{name}.")
        )
    return found


def layout_of(state: State) -> Layout:
    def fields(row: np.dtype[Any]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        for name in row.names or [""]:
            field = row[name] if name else row
            yield name, field.base.str, field.shape

    axes = {
        "slots": [slot.name for slot in Slot],
        "groups": [Slot(start).group for start in GROUP_STARTS[:-1].tolist()],
        "samples": [sample.name for sample in Sample],
    }
    return Layout(
        {name: Array(each.shape, list(fields(each.dtype))) for name, each in arrays_of(state).items()}, axes
    )


def places(old: Layout, new: Layout, axis: str) -> dict[int, int]:
    """Where each name of an axis is now, by where it was."""
    return {
        was: new.axes[axis].index(name) for was, name in enumerate(old.axes[axis]) if name in new.axes[axis]
    }


def copy_by_name(saved: Arrays, old: Layout, state: State) -> None:
    new = layout_of(state)
    for name, target in arrays_of(state).items():
        if name not in saved:
            continue
        pairs = [(saved[name], target)]
        if name == "samples":
            pairs = [
                (saved[name][:, was], target[:, now]) for was, now in places(old, new, "samples").items()
            ]
        for source, into in pairs:
            for field in set(source.dtype.names or [""]) & set(into.dtype.names or [""]):
                values, room = (each[field] if field else each for each in (source, into))
                if axis := _NAMED_AXES.get((name, field)):
                    values, room = (np.moveaxis(each, source.ndim, 0) for each in (values, room))
                    for was, now in places(old, new, axis).items():
                        if was < len(values) and now < len(room):
                            room[now] = values[was]
                else:
                    shared = tuple(slice(min(sizes)) for sizes in zip(values.shape, room.shape, strict=True))
                    room[shared] = values[shared]
