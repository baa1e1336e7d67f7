name: xclip-zero-shot
labels: [noFight, fight]  # in the order of PROMPTS in zero_shot.py
alarm: fight
clip: {frames: 8, seconds: 2.0, height: 224, width: 224, fit: crop, resize: bilinear}
input: {layout: NTCHW, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
source:
  factory: zero_shot.py:build  # it downloads its own weights
