# accelerate launch --config_file configs/accelerate/ddp.yaml --num_processes 8 train/grpo.py --config qwen3-8b
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
# The base keeps its own dtype, and the module stays in fp32.
mixed_precision: "no"
