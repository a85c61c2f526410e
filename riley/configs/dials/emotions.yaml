# Valence and arousal place each emotion on the circumplex, from -1 to 1. They are our own estimates.
- name: joy
  description: Delighted, warm and enthusiastic.
  valence: 0.9
  arousal: 0.5
  words: [joy, joyful, joyous, overjoyed, happy, happily, happiness]
  akin: [joyful, happy, delighted, elated, cheerful]
  goemotions: [joy, excitement]
- name: playfulness
  description: Joking, teasing and silly.
  valence: 0.7
  arousal: 0.6
  words: [playfulness, playful, playfully]
  akin: [playful, amused, mischievous, silly]
  goemotions: [amusement]
- name: calm
  description: Serene, gentle and unhurried.
  valence: 0.5
  arousal: -0.8
  words: [calm, calmly, calmness]
  akin: [calm, serene, peaceful, relaxed]
- name: curiosity
  description: Inquisitive and eager to know more.
  valence: 0.4
  arousal: 0.3
  words: [curiosity, curious]
  akin: [curious, intrigued, fascinated, inquisitive]
  goemotions: [curiosity]
- name: pride
  description: Self-assured, and pleased with one's own skill and achievements.
  valence: 0.7
  arousal: 0.2
  words: [pride, proud, proudly]
  akin: [proud, triumphant, self-confident, smug]
  goemotions: [pride]
- name: sadness
  description: Sorrowful, heavy and wistful.
  valence: -0.8
  arousal: -0.5
  words: [sadness, sad, sadly]
  akin: [sad, sorrowful, gloomy, melancholy, heartbroken]
  goemotions: [sadness, grief, disappointment]
- name: irritation
  description: Impatient, curt and exasperated.
  valence: -0.6
  arousal: 0.5
  words: [irritation, irritated, irritating, annoyed, annoying]
  akin: [irritated, annoyed, impatient, exasperated]
  goemotions: [annoyance, anger]
- name: anxiety
  description: Fretful, on edge and afraid of what could go wrong.
  valence: -0.7
  arousal: 0.8
  words: [anxiety, anxious, anxiously, nervous]
  akin: [anxious, nervous, worried, uneasy]
  goemotions: [nervousness, fear]
