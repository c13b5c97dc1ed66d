"""Which GPUs a leg's numbers mean on this host."""

import os
from collections.abc import Sequence

from pytest_abgate.errors import RunError
from pytest_abgate.host import nvml
from pytest_abgate.records import Gpu


def visible_gpus() -> list[Gpu] | None:
    """List the GPUs that we may use, or return None if neither NVML nor CUDA_VISIBLE_DEVICES tells them."""
    devices = nvml.devices()
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return None if devices is None else [Gpu(*device) for device in devices]
    entries = [entry.strip() for entry in setting.split(",")]
    if devices and any(entry.isdigit() for entry in entries):
        entries = nvml.cuda_visible_uuids(os.environ) or entries
    gpus: list[Gpu] = []
    for entry in entries:
        device = next((each for each in devices or () if _names(entry, each)), None)
        if device:
            gpus.append(Gpu(len(gpus), device.uuid, device.name))
        elif entry.startswith("MIG-") or (devices is None and (entry.isdigit() or entry.startswith("GPU-"))):
            gpus.append(Gpu(len(gpus), entry))
        else:
            break  # CUDA too stops at the first entry that names no device.
    return gpus


def _names(entry: str, device: nvml.Device) -> bool:
    """Whether this entry of CUDA_VISIBLE_DEVICES names the device, by its index or by the start of its UUID."""
    return entry == str(device.number) or (entry.startswith("GPU-") and device.uuid.startswith(entry))


def numbered(numbers: Sequence[int], visible: Sequence[Gpu] | None) -> list[Gpu]:
    """Find the GPUs that a leg's numbers mean. If the visible GPUs are unknown, the numbers are taken on trust."""
    if visible is None:
        return [Gpu(number, str(number)) for number in numbers]
    known = {gpu.number: gpu for gpu in visible}
    if absent := [number for number in numbers if number not in known]:
        raise RunError(f'names GPU {absent[0]}, but {describe(visible)}. List GPUs that exist, or use gpus = "auto".')
    return [known[number] for number in numbers]


def cuda_environment(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables that show a process these GPUs and no others.

    They are named by NVML's indices, because SGLang reads CUDA_VISIBLE_DEVICES as integers and vLLM names a file
    after it. CUDA counts as NVML does only in the order of the PCI bus.
    """
    ids = [gpu.id for gpu in gpus]
    by_id = {"CUDA_VISIBLE_DEVICES": ",".join(ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    devices = nvml.devices() if any(gpu.name for gpu in gpus) else None
    indices = {device.uuid: device.number for device in devices or ()}
    if not indices or not all(each in indices for each in ids):
        return by_id
    by_index = by_id | {"CUDA_VISIBLE_DEVICES": ",".join(str(indices[each]) for each in ids)}
    # NVML may count a GPU that is hidden from us, which CUDA does not. Only UUIDs are safe where the two disagree.
    some_are_hidden = max(indices.values()) >= len(indices)
    if some_are_hidden and nvml.cuda_visible_uuids({**os.environ, **by_index}) not in (None, ids):
        return by_id
    return by_index


def describe(visible: Sequence[Gpu] | None) -> str:
    """Say how many GPUs are visible, as a clause for an error message."""
    if visible is None:
        return "no NVIDIA driver answers here and CUDA_VISIBLE_DEVICES is not set"
    where = "CUDA_VISIBLE_DEVICES holds" if "CUDA_VISIBLE_DEVICES" in os.environ else "this host has"
    noun = "GPU" if len(visible) == 1 else "GPUs"
    return f"{where} {len(visible)} {noun}, counted from 0"
