description: Tables 1 to 5 of Santos et al. (2022), with noise and random erasing as controls.
attacks:
  - noise
  - fgsm
  - pgd
  - cw:stop=fooled
  - fgsm:frame=each
  - pgd:frame=each,steps=10
  - erase:part=frame,by=saliency
  - erase:part=frame,by=deconvolution
  - erase:part=frame,by=input-x-gradient
  - erase:part=frame,by=guided-backprop
  - erase:part=frame,by=grad-cam
  - erase:part=frame,by=random
  - erase:part=region,by=saliency
  - erase:part=region,by=deconvolution
  - erase:part=region,by=input-x-gradient
  - erase:part=region,by=guided-backprop
  - erase:part=region,by=grad-cam
  - erase:part=region,by=random
