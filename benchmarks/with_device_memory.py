"""The `evosweep` command. It then prints the first device's kind and its peak memory in MB."""

import sys

import jax

from evosweep.cli.main import main

status = main()
device = jax.local_devices()[0]
peak = (device.memory_stats() or {}).get("peak_bytes_in_use")
print(device.device_kind, "unknown" if peak is None else f"{peak / 2**20:,.0f}", sep="\n")
sys.exit(status)
