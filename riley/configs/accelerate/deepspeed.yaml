# ZeRO 2, which shards the module's gradients and optimiser. Stage 3 would shard its weights too, and is refused.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
# DeepSpeed's bf16 would cast the module.
mixed_precision: "no"
deepspeed_config:
  zero_stage: 2
  gradient_accumulation_steps: auto
  gradient_clipping: 1.0
  zero3_init_flag: false
