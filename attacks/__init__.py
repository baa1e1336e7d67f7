"""Attacks. Each proposes a clip; `cabinbench.bench.evaluation.judge` decides whether it worked."""
