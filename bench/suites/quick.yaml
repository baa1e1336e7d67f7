description: A first look, in minutes.
attacks:
  - noise:eps=8
  - fgsm:eps=8
  - pgd:eps=8
  - bsc:queries=200
