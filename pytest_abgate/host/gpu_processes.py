"""Other processes on our GPUs: naming them and, where that is allowed and safe, killing them."""

import contextlib
import os
import re
import signal
from pathlib import Path

import psutil

from pytest_abgate.host.nvml import GpuProcess

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO in the kernel


def verified(found: GpuProcess) -> bool:
    """Whether the pid that NVML gave is really this process here. In a container it may be the host's."""
    try:
        opened = [os.readlink(fd) for fd in Path(f"/proc/{found.pid}/fd").iterdir()]
        ancestors = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    except (OSError, psutil.Error):
        return False
    return found.pid not in ancestors and any(_is_gpu_device(path) for path in opened)


def _is_gpu_device(path: str) -> bool:
    # Only CUDA opens the unified-memory device. A monitor such as nvidia-smi opens the numbered ones too.
    pattern = r"nvidia(\d+|-uvm)" if _in_host_namespace() else "nvidia-uvm"
    return re.fullmatch(pattern, os.path.basename(path)) is not None


def _in_host_namespace() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE


def describe(found: GpuProcess) -> str:
    """Describe a process for a message. Its arguments are left out, because they may hold somebody's key."""
    details = [f"{found.megabytes} MiB"] if found.megabytes else []
    try:
        process = psutil.Process(found.pid)
        details = [process.name(), f"user {process.username()}", *details]
    except psutil.Error:
        details.append("not visible from here")
    return f"pid {found.pid} ({', '.join(details)})"


def kill(found: GpuProcess) -> bool:
    """Kill the process if it can be verified and signalled, and return whether it was killed."""
    with contextlib.suppress(OSError):
        if verified(found):
            os.kill(found.pid, signal.SIGKILL)
            return True
    return False
