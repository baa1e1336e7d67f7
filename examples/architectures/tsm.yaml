name: tsm
labels: [calm, fight]
alarm: fight
clip: {frames: 4, height: 32, width: 32, seconds: 1}
input: {layout: (NT)CHW, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
source: {factory: public.py:tsm}
