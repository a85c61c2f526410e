# A mood, for `riley chat --mood examples/marta.yaml`: docs/moods.md.
baseline: {calm: 0.5}
half_life: 2
empathy: 0.6
reactions:
  irritation: {anxiety: 0.6, calm: -0.6}
events:
  gift: {joy: 0.7}
  storm: {anxiety: 0.8, calm: -0.9}
