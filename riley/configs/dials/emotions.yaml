# Valence and arousal place each emotion on the circumplex, from -1 to 1. They are our own estimates.
- name: joy
  description: Delighted, warm and enthusiastic.
  valence: 0.9
  arousal: 0.5
  words: [joy, joyful, joyous, overjoyed, happy, happily, happiness]
- name: playfulness
  description: Joking, teasing and silly.
  valence: 0.7
  arousal: 0.6
  words: [playfulness, playful, playfully]
- name: calm
  description: Serene, gentle and unhurried.
  valence: 0.5
  arousal: -0.8
  words: [calm, calmly, calmness]
- name: curiosity
  description: Inquisitive and eager to know more.
  valence: 0.4
  arousal: 0.3
  words: [curiosity, curious]
- name: pride
  description: Self-assured, and pleased with one's own skill and achievements.
  valence: 0.7
  arousal: 0.2
  words: [pride, proud, proudly]
- name: sadness
  description: Sorrowful, heavy and wistful.
  valence: -0.8
  arousal: -0.5
  words: [sadness, sad, sadly]
- name: irritation
  description: Impatient, curt and exasperated.
  valence: -0.6
  arousal: 0.5
  words: [irritation, irritated, irritating, annoyed, annoying]
- name: anxiety
  description: Fretful, on edge and afraid of what could go wrong.
  valence: -0.7
  arousal: 0.8
  words: [anxiety, anxious, anxiously, nervous]
