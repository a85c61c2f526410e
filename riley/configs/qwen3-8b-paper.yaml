# The paper's recipe: 389 updates of 1,920 replies, each judged by an LLM. Run it with --dry-run first.
# The paper names neither its teacher nor its judges, so those are our choice, as docs/training.md lists.
base: Qwen/Qwen3-8B
chat_template_kwargs:
  enable_thinking: false
dialogues: [soda, blended_skill_talk]
engine: vllm
vllm:
  max_model_len: 4096
teacher:
  model: gpt-4.1
  concurrency: 32
judge:
  model: gpt-4.1-mini
  concurrency: 64
eval_judge:
  model: gpt-4o-mini
  concurrency: 32
synthesis:
  conversations: 4000
grpo:
  max_steps: 389
  groups: 240
  micro_batch_size: 1
  max_new_tokens: 256
  temperature: 1.0
eval:
  dialogues: [soda, blended_skill_talk]
  conversations: 500
  max_new_tokens: 512
  axbench_tokens: 512
  selection_conversations: 40
  judged_conversations: 50
  mixes: 100
  instructions: 50
  arc_questions: 2376
  refusal_prompts: 400
