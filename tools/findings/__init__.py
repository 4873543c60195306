"""The study behind docs/findings. Unlike DVC's cache, its record is small enough to commit."""

from promptrig.environment import turn_telemetry_off

# The modules here import the libraries, which read these variables once.
turn_telemetry_off()
