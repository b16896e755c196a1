# A Ray cluster on AWS for memcart: a CPU head with MLflow, and GPU workers that scale from zero.
# docs/cluster.md walks through it. Start it from the project's root: ray up cluster.yaml

cluster_name: memcart
max_workers: 8  # EDIT: machines of four GPUs each. This caps the cost per hour.
upscaling_speed: 8.0
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1  # EDIT: your bucket's region.
  cache_stopped_nodes: false  # A stopped machine would go on paying for its disk.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 5}  # For tokenising and mapping. The rest is for the driver and MLflow.
    node_config:
      InstanceType: m7i.2xlarge
      # AWS resolves this to its newest Ubuntu 24.04 with the NVIDIA driver, in any region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: memcart-head}  # From cluster-access.yaml, as is the workers'.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: true}

  gpu_spot:
    min_workers: 0
    max_workers: 8  # EDIT: as above.
    priority: 0
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge  # Four L40S. If you change it, change `resources` too.
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: memcart-worker}
      BlockDeviceMappings: *disk

  # When AWS refuses a spot machine, Ray asks for another and never falls back. So on-demand
  # machines come first, up to their own limit, and a run moves even while there is no spot.
  gpu_on_demand:
    min_workers: 0
    max_workers: 1  # EDIT: 0 for spot only, or as above for no spot.
    priority: 1
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge
      ImageId: *image
      IamInstanceProfile: {Name: memcart-worker}
      BlockDeviceMappings: *disk

file_mounts:
  ~/src/memcart: memcart
  ~/src/pyproject.toml: pyproject.toml
  ~/src/constraints.txt: constraints.txt
  ~/src/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  # A new machine's own updates hold apt's lock for a while.
  - timeout 900 sh -c 'until sudo apt-get update -qq && sudo apt-get install -qq -y python3-venv python3-dev g++; do sleep 10; done'
  - python3 -m venv ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo '. ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  - ~/venv/bin/pip install --quiet -c ~/src/constraints.txt "$HOME/src[aws,align]"
  - ~/venv/bin/pip freeze --exclude memcart > ~/versions.txt
  # - ~/venv/bin/memcart fairseq install  # EDIT: for --backend fairseq, enable this here and below.
# A worker that starts days later gets the head's version of every package.
cluster_synced_files: [~/versions.txt]
worker_setup_commands:
  - ~/venv/bin/pip install --quiet -c ~/versions.txt ~/src
  # - ~/venv/bin/memcart fairseq install

# Both UIs listen on the head's loopback alone: reach them through SSH. Only the driver logs to
# MLflow, and it runs on the head.
head_start_ray_commands:
  - >-
    curl -sf http://127.0.0.1:5000/health ||
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid -f mlflow server --host 127.0.0.1 --port 5000 --workers 2
    --backend-store-uri "sqlite:///$HOME/mlflow/mlflow.db"
    --artifacts-destination ~/mlflow/artifacts > ~/mlflow.log 2>&1 < /dev/null
  - timeout 300 sh -c 'until curl -sf http://127.0.0.1:5000/health; do sleep 2; done'
  - ray stop
  - >-
    ulimit -n 65536; MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
