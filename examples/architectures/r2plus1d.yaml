name: r2plus1d
labels: [calm, fight]
alarm: fight
clip: {frames: 4, height: 32, width: 32, seconds: 1}
input: {layout: NCTHW, mean: [0.43216, 0.394666, 0.37645], std: [0.22803, 0.22145, 0.216989]}
source: {factory: public.py:r2plus1d}
