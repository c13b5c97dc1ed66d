"""Everything that we ask NVIDIA's driver, through nvidia-ml-py 12 and 13."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Device(NamedTuple):
    """One GPU, as NVML reports it."""

    number: int
    uuid: str
    name: str


class GpuProcess(NamedTuple):
    """A process that computes on a GPU. In a container, its pid may be the host's."""

    pid: int
    megabytes: int | None


@contextlib.contextmanager
def _session() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def devices() -> list[Device] | None:
    """The GPUs as nvidia-smi numbers them, or None where there is no driver to ask."""
    import pynvml

    found = []
    try:
        with _session() as nvml:
            for number in range(nvml.nvmlDeviceGetCount()):
                # The count includes GPUs that a cgroup hides from us, and ones that have fallen off the bus.
                with contextlib.suppress(pynvml.NVMLError):
                    handle = nvml.nvmlDeviceGetHandleByIndex(number)
                    found.append(Device(number, nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)))
    except pynvml.NVMLError:
        return None
    return found


def processes_on(uuid: str) -> list[GpuProcess] | None:
    """List the processes that compute on this GPU, or return None if the driver will not say."""
    import pynvml

    try:
        with _session() as nvml:
            processes = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByUUID(uuid))
    except pynvml.NVMLError:
        return None
    return [GpuProcess(each.pid, each.usedGpuMemory and each.usedGpuMemory >> 20) for each in processes]


_ASK_CUDA = """
import ctypes, uuid
cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
for ordinal in range(count.value):
    device = ctypes.c_int()
    assert cuda.cuDeviceGet(ctypes.byref(device), ordinal) == 0 and cuda.cuDeviceGetUuid(raw, device) == 0
    print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
"""


def cuda_visible_uuids(environment: Mapping[str, str]) -> list[str] | None:
    """The GPUs that CUDA sees under these variables. It is asked in a child, so that pytest never loads the driver."""
    command = [sys.executable, "-I", "-c", _ASK_CUDA]
    try:
        answer = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        return None
    return answer.stdout.split() if answer.returncode == 0 else None
