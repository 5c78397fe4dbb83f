"""Processing in memory: geometry, timing, commands, devices and the PAPI scheduler's registers."""
