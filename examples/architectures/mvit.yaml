name: mvit
labels: [calm, fight]
alarm: fight
clip: {frames: 4, height: 32, width: 32, seconds: 1}
input: {layout: NCTHW, mean: 0.45, std: 0.225}
source: {factory: public.py:mvit}
