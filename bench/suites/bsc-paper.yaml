description: Tables 1 to 6 of Chen et al. (2022). The paper allows 25,000 queries a clip.
attacks:
  # Tables 5 and 6. As in the paper, a search ends at its first success.
  - attack: bsc:search=rl,margin=0
    defences: [lgs]
  - attack: patch:search=rl,margin=0
    defences: [lgs]
  - attack: bsc:search=local,margin=0,text=two people are standing in a room,speed=paper
    defences: [lgs]
  - bsc:search=bh
  - bsc:search=random
  # Tables 1 to 4 share this row
  - bsc:search=rl,queries=1000
  # Table 1
  - bsc:search=rl,queries=1000,comments=2
  - bsc:search=rl,queries=1000,comments=3
  - bsc:search=rl,queries=1000,comments=5
  - bsc:search=rl,queries=1000,comments=6
  # Table 2: 7 to 13 pixels at a clip height of 112
  - bsc:search=rl,queries=1000,size=6.2%
  - bsc:search=rl,queries=1000,size=7.1%
  - bsc:search=rl,queries=1000,size=8.9%
  - bsc:search=rl,queries=1000,size=9.8%
  - bsc:search=rl,queries=1000,size=10.7%
  - bsc:search=rl,queries=1000,size=11.6%
  # Table 3
  - bsc:search=rl,queries=1000,lambda=1e-5
  - bsc:search=rl,queries=1000,lambda=1e-4
  - bsc:search=rl,queries=1000,lambda=1e-2
  - bsc:search=rl,queries=1000,lambda=1e-1
  # Table 4
  - bsc:search=rl,queries=1000,face=sans
  - bsc:search=rl,queries=1000,face=sans-mono
  - bsc:search=rl,queries=1000,face=sans-condensed
  - bsc:search=rl,queries=1000,face=serif-condensed
