"""Pinning batches, and copying them to a device ahead of their step."""

import copy
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

import torch

from csv2wds.errors import UsageError, true_or_false, warn

_CountedBatch = tuple[int, Any]  # a number of samples, and a batch


class DeviceTransfer:
    """Applies a loader's `device` and `pin_memory` to every tensor of each batch."""

    def __init__(self, device: str | int | torch.device | None, pin_memory: bool) -> None:
        pin_memory = true_or_false("pin_memory", pin_memory or False)
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device={device!r} is not a torch device: {error}") from None
        self._on_cuda = self._device is not None and self._device.type == "cuda"
        if self._on_cuda and not torch.cuda.is_available():
            raise UsageError(f"device={device!r}, but torch sees no CUDA device. Leave device out to stay on the CPU.")
        self._pin = pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pin:
            warn("pin_memory=True has no effect, since torch sees no CUDA device.")

    def apply(self, batches: Iterator[_CountedBatch], *, may_be_reused: bool = False) -> Iterator[_CountedBatch]:
        """`may_be_reused` says that making a batch may overwrite the one before it, as a `transform` can."""
        if self._on_cuda:
            if may_be_reused:
                batches = ((count, snapshot(batch, _clone_unless_pageable)) for count, batch in batches)
            return self._copied_ahead(batches)
        if self._device is not None and self._device.type != "cpu":
            return ((count, map_tensors(batch, lambda tensor: tensor.to(self._device))) for count, batch in batches)
        if self._pin:
            return ((count, map_tensors(batch, _pinned)) for count, batch in batches)
        return batches

    def _copied_ahead(self, batches: Iterator[_CountedBatch]) -> Iterator[_CountedBatch]:
        """Copy each batch on a side stream, while the step before it runs."""
        side = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]

        def start(item: _CountedBatch) -> tuple[_CountedBatch, list[torch.Tensor], Any]:
            copies: list[torch.Tensor] = []

            def move(tensor: torch.Tensor) -> torch.Tensor:
                if tensor.is_cuda:  # A transform made it, on the main stream.
                    return tensor
                copies.append(_pinned(tensor).to(side.device, non_blocking=True))
                return copies[-1]

            with torch.cuda.stream(side):
                return (item[0], map_tensors(item[1], move)), copies, side.record_event()

        started = map(start, batches)
        ahead = next(started, None)
        while ahead:
            (item, copies, done), ahead = ahead, next(started, None)
            stream = torch.cuda.current_stream(side.device)
            stream.wait_event(done)
            for tensor in copies:
                tensor.record_stream(stream)  # Otherwise its memory could be reused while the step reads it.
            yield item


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory() if tensor.device.type == "cpu" else tensor


def _clone_unless_pageable(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor in ordinary memory is about to be pinned, which copies it."""
    return tensor.clone() if tensor.is_cuda or tensor.is_pinned() else tensor


def snapshot(batch: Any, clone: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> Any:
    """Return a copy of a transform's result, which stays as it is when the transform refills what it returned."""
    return map_tensors(batch, clone, _copied)


def _copied(value: Any) -> Any:
    if isinstance(value, list):  # of text or bytes
        return copy.copy(value)
    with suppress(TypeError, RuntimeError):  # Such as an open file, which holds no rows.
        return copy.deepcopy(value)
    return value


def map_tensors(
    value: Any, function: Callable[[torch.Tensor], torch.Tensor], other: Callable[[Any], Any] | None = None
) -> Any:
    """Apply `function` to the tensors in nested dicts, lists, tuples and dataclasses, and return a copy.

    `other` is applied to all else that they hold. It gets a list of text or bytes as a whole.
    """
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: map_tensors(item, function, other) for key, item in value.items()})
        return mapped
    if isinstance(value, tuple):
        items = [map_tensors(item, function, other) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, list) and not set(map(type, value)) <= {str, bytes, type(None)}:
        return [map_tensors(item, function, other) for item in value]
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        mapped = copy.copy(value)
        for name in value.__dataclass_fields__:
            object.__setattr__(mapped, name, map_tensors(getattr(value, name), function, other))
        return mapped
    return other(value) if other else value
