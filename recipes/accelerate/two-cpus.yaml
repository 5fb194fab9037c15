# Two CPU processes over gloo. accelerate's own CPU mode needs MPI and otherwise starts one process, so this borrows
# the GPU launcher. On a machine that has a GPU, add --use_cpu to the command. If the host's name does not resolve,
# set GLOO_SOCKET_IFNAME=lo.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
