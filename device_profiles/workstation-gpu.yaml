# Any computer with an NVIDIA GPU. Its latency says nothing of a Jetson's.
tensorrt: 10.3
hardware: {kind: gpu}
build: {batch: 16, workspace_mb: 4096, optimisation_level: 3}
camera: {width: 1280, height: 720, fps: 30}
budgets: {latency_ms: 200}
