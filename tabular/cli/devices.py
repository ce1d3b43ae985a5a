"""`tabular devices`: what there is to compute on."""

from __future__ import annotations

from collections.abc import Iterator

import click

from tabular.cli.options import debug_option
from tabular.errors import DeviceError

# A plug-in that ignores the number would otherwise be listed without end.
_MOST_OF_A_KIND = 64


@click.command("devices")
@debug_option
def command() -> None:
    """List the devices that --device can name, and why any other is not available."""
    from tabular.devices import CPU
    from tabular.devices.registry import installed_plugins

    found = {CPU.name: CPU.description}
    for kind in sorted(installed_plugins()):
        found.update(_of_kind(kind))
    width = max(map(len, found))
    for name, description in found.items():
        click.echo(f"{name:{width}}  {' '.join(description.split())}".rstrip())


def _of_kind(kind: str) -> Iterator[tuple[str, str]]:
    from tabular.devices import get_device

    for number in range(_MOST_OF_A_KIND):
        try:
            device = get_device(f"{kind}:{number}")
        except DeviceError as error:
            if number == 0:
                yield kind, f"not available: {error}"
            return
        yield device.name, device.description
