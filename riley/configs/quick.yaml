# `riley eval --quick` and `make pipeline`: every stage in minutes, on the 135M and bundled data alone.
base: HuggingFaceTB/SmolLM2-135M-Instruct
sft:
  max_steps: 80
  eval_conversations: 24
grpo:
  max_steps: 20
  eval_conversations: 16
eval:
  # All but `turns`, which would add minutes.
  tasks: [axbench, intensity, composition, clustering, wording, risk, capability, refusal, persona]
  conversations: 10
  selection_conversations: 6
  judged_conversations: 2
  long_conversations: 2
  mixes: 4
  instructions: 4
  risk_templates: 3
  risk_questions: 1
  max_new_tokens: 48
  axbench_tokens: 48
  emotion_encoder: null
  alpaca_eval: null
  arc: null
  xstest: null
  vectors:
    stories_per_word: 2
    scales: [0.5, 1, 2]
