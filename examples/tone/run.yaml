# Three dials that are not emotions, from example replies. Run it from the top of the clone: docs/own-dials.md.
base: HuggingFaceTB/SmolLM2-135M-Instruct
dials:
  - {name: formal, description: Stiff and ceremonious.}
  - {name: sarcastic, description: Dry and mock-impressed., valence: -0.3, arousal: 0.2}
  - {name: terse, description: Clipped to as few words as will do.}
corpus: examples/tone/replies.jsonl
judge_training:
  encoder: distilbert/distilroberta-base
  epochs: 1
  rank: 16
  learning_rate: 0.0005
  batch_size: 16
grpo:
  max_steps: 10
  eval_conversations: 16
eval:
  tasks: [intensity, composition, wording]
  baselines: [base, prompt]
  conversations: 20
  selection_conversations: 6
  mixes: 12
  max_new_tokens: 48
