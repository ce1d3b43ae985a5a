"""The device registry: finds a device or its plug-in by name."""

from __future__ import annotations

from functools import cache
from typing import Any

from tabular.devices.cpu import CPU
from tabular.devices.protocol import Device
from tabular.errors import DeviceError, suggestion


def get_device(device: str | Device[Any]) -> Device[Any]:
    """The device with a name such as `"cpu"` or `"cuda:1"`, opened on first use."""
    if isinstance(device, Device):
        return device
    if device == "cpu":
        return CPU
    kind, colon, number = str(device).partition(":")
    if colon and not number.isdecimal():
        raise DeviceError(f"{device!r} is not a device; write a name and a number, as in 'cuda:0'")
    return _open(kind, int(number or 0))


def installed_plugins() -> dict[str, Any]:
    """The entry point of each kind of device, by name."""
    from importlib.metadata import entry_points

    return {plugin.name: plugin for plugin in entry_points(group="tabular.devices")}


@cache
def _open(kind: str, number: int) -> Device[Any]:
    if kind == "cpu":
        raise DeviceError("the cpu has no number; write 'cpu'")
    plugins = installed_plugins()
    if kind not in plugins:
        raise DeviceError(f"no device {kind!r}{suggestion(kind, ['cpu', *plugins])}")
    try:
        open_device = plugins[kind].load()
    except (ImportError, AttributeError) as error:
        raise DeviceError(f"the plug-in for {kind!r} is broken ({error}); reinstall it") from error
    device: Device[Any] = open_device(number)
    return device
