# Two machines with four GPUs each, which share output_dir. On each, add its own --machine_rank, and the first
# machine's address as --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8
main_process_port: 29500
rdzv_backend: static
gpu_ids: all
