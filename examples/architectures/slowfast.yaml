name: slowfast
labels: [calm, fight]
alarm: fight
clip: {frames: 8, height: 32, width: 32, seconds: 1}
input: {layout: NCTHW, pathways: [4, 1], pathway_sampling: linspace, mean: 0.45, std: 0.225}
source: {factory: public.py:slowfast}
