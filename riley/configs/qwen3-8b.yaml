# One GPU, and no API key.
base: Qwen/Qwen3-8B
chat_template_kwargs:
  enable_thinking: false
grpo:
  max_steps: 400
  groups: 32
  micro_batch_size: 2
  max_new_tokens: 128
  temperature: 1.0
eval:
  max_new_tokens: 256
  selection_conversations: 40
  judged_conversations: 50
  mixes: 100
  instructions: 50
  arc_questions: 2376
  refusal_prompts: 400
