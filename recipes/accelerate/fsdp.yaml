# Four GPUs of one machine, which share the weights, their gradients and the optimizer's state (FSDP2).
# Override the count with --num_processes. On a machine with no GPU, the processes shard on its CPU.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 4
main_process_ip: 127.0.0.1
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # Each checkpoint is then a model that translates.
  fsdp_state_dict_type: FULL_STATE_DICT
  # Every process checks the model as it adds tokens and adapters, so each needs its real weights.
  fsdp_cpu_ram_efficient_loading: false
