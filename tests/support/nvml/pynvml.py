"""A stand-in for nvidia-ml-py, reading the host from the JSON file that FAKE_NVML names.

As nvml.h documents: calls need nvmlInit, which is counted; the device count includes GPUs that may not be opened;
`usedGpuMemory` is in bytes, or None; and a process leaves the list when it exits.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

_sessions = []


class NVMLError(Exception):
    pass


def _gpus():
    if not _sessions:
        raise NVMLError("Uninitialized")
    return json.loads(Path(os.environ["FAKE_NVML"]).read_text())


def _running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


def nvmlInit():
    _sessions.append(True)


def nvmlShutdown():
    _sessions.pop()


def nvmlDeviceGetCount():
    return len(_gpus())


def nvmlDeviceGetHandleByIndex(index):
    if _gpus()[index].get("hidden"):
        raise NVMLError("Insufficient Permissions")
    return _gpus()[index]


def nvmlDeviceGetHandleByUUID(uuid):
    for gpu in _gpus():
        if gpu["uuid"] == uuid:
            return gpu
    raise NVMLError("Not Found")


def nvmlDeviceGetUUID(handle):
    return handle["uuid"]


def nvmlDeviceGetName(handle):
    return "NVIDIA H100 80GB HBM3"


def nvmlDeviceGetComputeRunningProcesses(handle):
    ours = [SimpleNamespace(pid=pid, usedGpuMemory=5 << 30) for pid in handle.get("pids", ()) if _running(pid)]
    return ours + [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in handle.get("host_pids", ())]
