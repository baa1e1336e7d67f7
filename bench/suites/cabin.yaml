description: Each cabin condition at five strengths. It needs no PyTorch.
attacks:
  - low-light
  - glare
  - infrared
  - motion-blur
  - covered-lens
  - shifted-camera
  - resolution
  - dropped-frames
  - low-bit-rate
  - jamming
