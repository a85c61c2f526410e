base: HuggingFaceTB/SmolLM2-360M-Instruct
grpo:
  rewards: riley.training.grpo.extras:relevance
