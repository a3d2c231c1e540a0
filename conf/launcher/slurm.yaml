# A Slurm job array. Each job trains its runs with `cpus / threads` workers.
partition: null
account: null
minutes: 240 # a job that reaches this limit is requeued, and resumes
memory_gb: null
cpus: 1
gpus: 0 # on each node of a job; device=cuda needs one, and gpus_per_run asks for its own
nodes: 1 # that each run of a script is spread over; it is part of the runs' ids
cells_per_job: 4
array_width: 32 # jobs that may run at once
wait: true # false returns as soon as the jobs are submitted
setup: [] # shell lines to run first, such as "module load cuda"
sbatch: {} # further sbatch options, such as {qos: long, requeue: false}
