# Four GPUs of one machine. Override the count with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 4
gpu_ids: all
