# What the Jetson profiles share, and the profile of a module that has none of its own.
# Budgets are starting points to replace with your own; none is a measurement.
tensorrt: 8.6  # the oldest in JetPack 6, so a graph that passes the check suits them all
hardware: {kind: jetson}
build: {batch: 4, workspace_mb: 512, optimisation_level: 3}
camera: {width: 1280, height: 720, fps: 30}
budgets: {latency_ms: 200}  # five verdicts a second
