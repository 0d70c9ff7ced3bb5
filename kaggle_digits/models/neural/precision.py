"""Detects hardware support for mixed-precision training."""

import os


def has_bfloat16() -> bool:
    """Whether the CPU has native bfloat16. KDIGITS_BFLOAT16=0 or 1 overrides the detection."""
    from llvmlite.binding import get_host_cpu_features

    if override := os.environ.get("KDIGITS_BFLOAT16"):
        return override != "0"
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return onednn and get_host_cpu_features().get("avx512bf16", False)
