"""`cluster.yaml`, as far as it can be checked without a cloud."""

import json
import shlex
import subprocess
import tomllib
from collections import Counter
from copy import deepcopy
from pathlib import Path
from unittest.mock import Mock
from uuid import uuid4

import boto3
import botocore.session
import pytest
import yaml
from botocore.validate import ParamValidator
from moto import mock_aws
from ray.autoscaler._private import util
from ray.autoscaler._private.aws.config import bootstrap_aws
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import TAG_RAY_NODE_KIND, TAG_RAY_USER_NODE_TYPE
from ray.autoscaler.v2 import autoscaler as version_2
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.core.generated.autoscaler_pb2 import ClusterResourceState
from ray.scripts.scripts import start

from memcart.config import from_file, parse_request
from memcart.jobs.cluster import capacity
from memcart.jobs.job import Resources
from tests.helpers import wait_until
from tests.services import BIN, PROJECT

CONFIG = yaml.safe_load((PROJECT / "cluster.yaml").read_text())
NODES = CONFIG["available_node_types"]
WORKERS = [node for name, node in NODES.items() if name != CONFIG["head_node_type"]]
COMMANDS = [
    command for key, found in CONFIG.items() if key.endswith("_commands") for command in found
]


def ec2_complaints(node_config):
    launch = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    request = node_config | {"MinCount": 1, "MaxCount": 1}
    return ParamValidator().validate(request, launch.input_shape).generate_report()


def options_of(program, commands):
    (words,) = [shlex.split(c.partition(program)[2]) for c in commands if program in c]
    return words


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """An AWS that lives in this process. Ray puts an SSH key into the home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_DEFAULT_REGION", CONFIG["provider"]["region"])
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with mock_aws(config={"iam": {"load_aws_managed_policies": True}}):
        yield


def test_it_fits_rays_schema_and_leaves_nothing_to_a_harmful_default():
    prepared = util.prepare_config(deepcopy(CONFIG))
    util.validate_config(prepared)
    assert prepared["max_workers"] == max(node["max_workers"] for node in WORKERS)
    assert not any(word in json.dumps(prepared) for word in ("ray-wheels/latest", "0.0.0.0"))
    assert prepared["provider"]["cache_stopped_nodes"] is False


def test_the_keys_that_the_schema_lets_through():
    schema = json.loads((Path(util.__file__).parents[1] / "ray-schema.json").read_text())
    assert CONFIG["provider"].keys() <= schema["properties"]["provider"]["properties"].keys()
    assert [ec2_complaints(node["node_config"]) for node in NODES.values()] == [""] * len(NODES)
    assert "MarketTyp" in ec2_complaints({"InstanceMarketOptions": {"MarketTyp": "spot"}})
    for node in NODES.values():
        assert {"ImageId", "IamInstanceProfile", "BlockDeviceMappings"} < node["node_config"].keys()


@pytest.mark.parametrize(
    ("refused", "share", "tasks", "expected"),
    [
        (None, 1, 200, {"gpu_on_demand": 1, "gpu_spot": 7}),
        ("gpu_spot", 1, 200, {"gpu_on_demand": 1}),
        ("gpu_on_demand", 1, 1 + capacity.count_surplus(Resources(4, 1)), {"gpu_spot": 2}),
        ("gpu_on_demand", 1 / 8, 1 + capacity.count_surplus(Resources(1, 1 / 8)), {"gpu_spot": 2}),
    ],
)
def test_rays_autoscaler_gets_workers_whichever_kind_is_refused(
    refused, share, tasks, expected, monkeypatch
):
    machines = {"0": {TAG_RAY_NODE_KIND: "head", TAG_RAY_USER_NODE_TYPE: "head"}}

    class Cloud(NodeProvider):
        def non_terminated_nodes(self, tag_filters):
            return list(machines)

        def node_tags(self, node_id):
            return machines[node_id]

        def is_running(self, node_id):
            return True

        def create_node(self, node_config, tags, count):
            if tags[TAG_RAY_USER_NODE_TYPE] == refused:
                raise RuntimeError("InsufficientInstanceCapacity")
            machines.update({uuid4().hex: tags for _ in range(count)})

    def kinds():
        assert autoscaler.update_autoscaling_state() is not None
        return Counter(tags[TAG_RAY_USER_NODE_TYPE] for tags in list(machines.values()))

    config, cluster = deepcopy(CONFIG), ClusterResourceState()
    cluster.node_states.add(
        node_id=b"0",
        instance_id="0",
        ray_node_type_name="head",
        status="RUNNING",
        total_resources={"node:__internal_head__": 1},
    )
    config["provider"] |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    reader = Mock(get_cached_autoscaling_config=lambda: AutoscalingConfig(config, True))
    monkeypatch.setattr(version_2, "_get_node_provider", lambda *_: Cloud({}, "memcart"))
    monkeypatch.setattr(version_2, "get_cluster_resource_state", lambda _: cluster)
    autoscaler = version_2.Autoscaler("session", reader, Mock())
    assert kinds() == kinds() == {"head": 1}
    demand = cluster.pending_resource_requests.add(count=tasks)
    demand.request.resources_bundle.update({"CPU": 4 if share == 1 else 1, "GPU": share})
    wait_until(lambda: kinds() == Counter(head=1, **expected), 30)


def test_the_mounted_files_are_enough_to_install_the_project():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    mounts = CONFIG["file_mounts"]
    assert {"pyproject.toml", "constraints.txt", project["readme"], "memcart"} == {*mounts.values()}
    assert all(there == f"~/src/{here}" for there, here in mounts.items())
    assert all((PROJECT / here).exists() for here in mounts.values())
    assert "boto3" in project["optional-dependencies"]["aws"]


def test_the_commands_parse_and_both_uis_listen_on_the_loopback():
    for command in COMMANDS:
        subprocess.run(["bash", "-n", "-c", command], check=True)
    on_head = CONFIG["head_start_ray_commands"]
    start.make_context("start", options_of("ray start", CONFIG["worker_start_ray_commands"]))
    head = start.make_context("start", options_of("ray start", on_head)).params
    mlflow = options_of("mlflow server", on_head)
    assert head["dashboard_host"] == mlflow[mlflow.index("--host") + 1] == "127.0.0.1"
    assert (
        f"MLFLOW_TRACKING_URI=http://127.0.0.1:{mlflow[mlflow.index('--port') + 1]}" in on_head[-1]
    )


@pytest.mark.slow
@pytest.mark.usefixtures("aws")
def test_against_a_mock_of_aws_the_roles_exist_the_sizes_are_true_and_only_ssh_is_open():
    template = PROJECT / "cluster-access.yaml"
    subprocess.run([BIN / "cfn-lint", template], check=True)
    boto3.client("cloudformation").create_stack(
        StackName="memcart",
        TemplateBody=template.read_text(),
        Parameters=[{"ParameterKey": "BucketName", "ParameterValue": "my-bucket"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    profiles = yaml.safe_load(template.read_text())["Resources"].values()
    assert {node["node_config"]["IamInstanceProfile"]["Name"] for node in NODES.values()} == {
        found["Properties"].get("InstanceProfileName") for found in profiles
    } - {None}

    config = util.prepare_config(deepcopy(CONFIG))
    for node in config["available_node_types"].values():
        node["resources"] = {}
    real = AWSNodeProvider.fillout_available_node_types_resources(config)["available_node_types"]
    for name in NODES.keys() - {"head"}:
        assert NODES[name]["resources"].items() <= real[name]["resources"].items()

    (group,) = bootstrap_aws(config)["available_node_types"]["head"]["node_config"][
        "SecurityGroupIds"
    ]
    rules = boto3.resource("ec2").SecurityGroup(group).ip_permissions
    assert [(rule["FromPort"], rule["ToPort"]) for rule in rules if rule["IpRanges"]] == [(22, 22)]


def test_the_papers_workflow_fills_every_gpu_of_a_worker():
    settings = parse_request(from_file(PROJECT / "workflows/paper.yaml")).settings
    assert (len(settings.langs), settings.models, settings.preset) == (5, 40, "paper")
    needs = Resources(settings.cpus_per_model, settings.gpus_per_model)
    for node in WORKERS:
        assert needs.slots(Resources.of(node["resources"])) == node["resources"]["GPU"] > 1
