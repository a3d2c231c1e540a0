"""What a run records of the device that trained it.

A script's Python runs this file too. That may be any from 3.8 on, with any torch and no ablate.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

JOINER = " + "  # between the values of a run that changed its device
_FIRST_WITH_TF32 = 8  # the compute capability of NVIDIA's Ampere
# After each operation, torch's idle threads spin for milliseconds on the cores that the kernel's
# threads need. A thirtieth of the default still bridges the gap between two operations.
SHORT_SPIN = {"GOMP_SPINCOUNT": "10000"}


def describe_device(torch: Any, device: Any) -> tuple[str, str]:
    """Return a device's name, such as "cuda: NVIDIA L4", and which operations may use TF32."""
    kind, model, tf32 = device.type, "", ""
    if kind == "cpu":
        model = _processor_model()
    elif kind in ("cuda", "xpu"):
        model = getattr(torch, kind).get_device_name(device)
    if kind == "cuda" and not torch.version.hip:
        has_tf32 = torch.cuda.get_device_capability(device)[0] >= _FIRST_WITH_TF32
        tf32 = tf32_settings(torch) if has_tf32 else "off"
    return f"{kind}: {model}" if model else kind, tf32


def tf32_settings(torch: Any) -> str:
    """Return where torch allows TF32: "matmul", "cudnn", "matmul and cudnn" or "off"."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "rnn") and hasattr(cudnn, "conv"):
        # `allow_tf32` raises once these newer settings have been used, but they follow it.
        allowed = {
            "matmul": matmul.fp32_precision == "tf32",
            "cudnn": "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision),
        }
    else:
        allowed = {"matmul": matmul.allow_tf32, "cudnn": cudnn.allow_tf32}
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return "off"
    return " and ".join(name for name, is_on in allowed.items() if is_on) or "off"


def joined(*values: str) -> str:
    """Merge descriptions of the hardware a run used: "a + b" and "b" give "a + b"."""
    return JOINER.join(sorted({part for each in values for part in each.split(JOINER)} - {""}))


def processor() -> str:
    """Return this machine's processor, such as "AMD EPYC 7B13", or at least its architecture."""
    import platform  # A script's process, which runs this file too, has no use for these.
    import subprocess

    if platform.system() == "Darwin":
        asked = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        model = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    else:
        model = _processor_model()
    return model or platform.machine()


def _processor_model() -> str:
    try:
        listing = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return ""
    named = re.search(r"^model name\s*:(.*)", listing, re.MULTILINE)
    return " ".join(named[1].split()) if named else ""
