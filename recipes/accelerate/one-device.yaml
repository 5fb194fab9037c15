# One GPU, or the CPU if there is none.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
