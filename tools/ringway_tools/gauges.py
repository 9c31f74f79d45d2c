"""What this process holds. Memory and disk are in megabytes."""

import resource
import sys
from pathlib import Path

_MEGABYTE = 1e6


def resident_memory() -> float:
    """On macOS, which tells Python no more, it is the peak."""
    return peak_memory() if sys.platform == "darwin" else _from_status("VmRSS")


def peak_memory() -> float:
    if sys.platform == "darwin":
        return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MEGABYTE, 1)
    return _from_status("VmHWM")  # on Linux, the other would start from the parent process's


def open_descriptors() -> int:
    return len(list(Path("/dev/fd").iterdir())) - 1  # which lists itself


def size_of(folder: Path) -> float:
    """Of the files in its folders, one for each host."""
    return round(sum(file.stat().st_size for file in folder.glob("*/*")) / _MEGABYTE, 1)


def _from_status(name: str) -> float:
    kibibytes = int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])
    return round(1024 * kibibytes / _MEGABYTE, 1)
