"""Devices: where tensors live and kernels run."""

from tabular.devices.cpu import CPU, CpuDevice
from tabular.devices.protocol import Device
from tabular.devices.registry import get_device

__all__ = ["CPU", "CpuDevice", "Device", "get_device"]
