base: Qwen/Qwen3-8B
chat_template_kwargs:
  enable_thinking: false
