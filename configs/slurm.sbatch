#!/usr/bin/env bash
# sbatch configs/slurm.sbatch cv --config confirmatory --data PATH --out RUN
# Near its time limit the job requeues itself, and the same command carries on. See docs/clusters.md.
# Never run under a real SLURM.
#SBATCH --job-name=cvrunner
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

RAY_AUTH_TOKEN="$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

head="$(hostname)"
port=6379
started=()
driver=
trap 'kill "${started[@]}" 2>/dev/null || true' EXIT

# Whether cvrunner was stopped with work left. It gets the time to say so in its run folder.
stop_driver() {
    [ -n "$driver" ] || return 0
    kill -TERM "$driver" 2>/dev/null || true
    ! wait "$driver"
}
trap 'if stop_driver; then scontrol requeue "$SLURM_JOB_ID"; fi; exit 0' USR1
# scancel or preemption. SLURM itself requeues a preempted job.
trap 'stop_driver || exit 0; exit 143' TERM

ray start --head --block --port="$port" --include-dashboard=false --num-cpus="$SLURM_CPUS_ON_NODE" &
started+=($!)
for _ in $(seq 60); do
    ray health-check --address "$head:$port" && break
    kill -0 "${started[0]}"  # ends the job if the head could not start
    sleep 2
done

if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    workers=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$workers" --ntasks="$workers" --exclude="$SLURMD_NODENAME" --cpus-per-task="$SLURM_CPUS_ON_NODE" \
        ray start --block --address="$head:$port" --num-cpus="$SLURM_CPUS_ON_NODE" &
    started+=($!)
fi

# In the background, because bash runs a trap only between commands or during `wait`.
cvrunner "$@" --address "$head:$port" &
driver=$!
wait "$driver"
