# An AWS cluster: a CPU head, and spot GPU workers that scale from zero. See docs/clusters.md.
# Checked against Ray's schema, but never launched. Run `ray up` from the root of this repository.
cluster_name: cvrunner
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  # A stopped node would keep its copy of the images.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: cvrunner
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

head_node_type: head
available_node_types:
  head:
    # Runs the driver and no task. The data and the run lie in a bucket, and this disk has copies of what is read.
    # Only this node needs the bucket. Ray's own role for it may use all of S3; to allow less, set IamInstanceProfile.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # EDIT. It supplies Docker and the NVIDIA driver; docs/clusters.md has the command that finds its id.
      # The head's role may not read SSM, so it could start no worker from a name that EC2 has to look up there.
      ImageId: &image ami-EDIT
      # EDIT. Without a group of your own, Ray makes one that opens SSH to everyone.
      SecurityGroupIds: &groups [sg-EDIT]
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  # `make cluster-files` fills it. Every node gets a copy, so it holds no data and no environment.
  ~/cvrunner: dist/cluster
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  # A node keeps the wheels of earlier versions too.
  - pip install --constraint ~/cvrunner/constraints.txt "$(ls -t ~/cvrunner/*.whl | head -n 1)[all]"
  # Or pip would keep the code of an earlier `ray up`, which has the same version.
  - pip install --force-reinstall --no-deps "$(ls -t ~/cvrunner/*.whl | head -n 1)"
head_setup_commands:
  # The autoscaler needs boto3. A newer one would replace the botocore that s3fs needs.
  - pip install "boto3==$(python -c 'import botocore; print(botocore.__version__)')"
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
