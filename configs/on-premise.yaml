# A cluster of your own machines, reached by SSH. See docs/clusters.md.
# Checked against Ray's schema, but never launched. Run `ray up` from the root of this repository.
# It stops any other Ray on these machines.
cluster_name: cvrunner

provider:
  type: local
  head_ip: 192.0.2.10  # EDIT
  worker_ips: [192.0.2.11, 192.0.2.12]  # EDIT

auth:
  ssh_user: researcher  # EDIT

file_mounts:
  # `make cluster-files` fills it. Every node gets a copy, so it holds no data and no environment.
  ~/cvrunner: dist/cluster
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  - python3.11 -m venv ~/cvrunner-env
  - ~/cvrunner-env/bin/pip install --constraint ~/cvrunner/constraints.txt "$(ls -t ~/cvrunner/*.whl | head -n 1)[all]"
  # Or pip would keep the code of an earlier `ray up`, which has the same version.
  - ~/cvrunner-env/bin/pip install --force-reinstall --no-deps "$(ls -t ~/cvrunner/*.whl | head -n 1)"
  # The launcher's commands run in a shell that reads ~/.bashrc.
  - >-
    grep -q cvrunner-env ~/.bashrc ||
    echo 'export PATH=~/cvrunner-env/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # The second autoscaler counts the head among the workers, and would leave one of these machines idle.
  - >-
    RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
