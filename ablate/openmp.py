"""OpenMP's environment, which must be set before torch is imported."""

# After each operation, torch's idle threads spin for milliseconds on the cores that the kernel's
# threads need. A thirtieth of the default still bridges the gap between two operations.
SHORT_SPIN = {"GOMP_SPINCOUNT": "10000"}
