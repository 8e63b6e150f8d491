"""The cluster files, as far as they can be checked without launching anything."""

import os
import shlex
import signal
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from tests.cluster.ray_private import as_ray_up_sends, as_the_launcher_reads
from tests.studies import invoke, wait_until

ROOT = Path(__file__).parents[2]


def read(name):
    return YAML(typ="safe").load(ROOT / name)


@pytest.mark.parametrize("name", ["cluster.yaml", "configs/on-premise.yaml"])
def test_ray_accepts_the_launcher_files(name):
    config = as_the_launcher_reads(read(name))
    assert config["max_workers"] > 0
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "RAY_AUTH_MODE=token" in str(config)
    assert "nightly" not in str(config) and "/latest/ray" not in str(config)


def test_the_aws_nodes_are_valid_ec2_requests():
    """Ray's schema does not look inside `node_config`."""
    from botocore.session import Session
    from botocore.validate import validate_parameters

    config, ec2 = read("cluster.yaml"), Session().get_service_model("ec2")
    for node in config["available_node_types"].values():
        request = node["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(request, ec2.operation_model("RunInstances").input_shape)
        assert request["InstanceType"] in ec2.shape_for("InstanceType").enum
        assert request["SecurityGroupIds"]


def test_every_file_pins_one_ray():
    pins = dict(line.split("==") for line in (ROOT / "configs/constraints.txt").read_text().splitlines()[1:])
    for name in ("cluster.yaml", "configs/Dockerfile"):
        assert f"rayproject/ray:{pins['ray']}-" in (ROOT / name).read_text()
    assert read("configs/rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"] == pins["ray"]


@pytest.mark.parametrize(
    ("driver", "sent", "status", "requeued"),
    [
        ("exit 1", None, 1, False),
        ("exec sleep 600", signal.SIGUSR1, 0, True),
        ("exec sleep 600", signal.SIGTERM, 143, False),
    ],
)
def test_the_slurm_script_requeues_at_its_time_limit_and_not_on_failure(tmp_path, driver, sent, status, requeued):
    """SLURM, Ray and cvrunner are stand-ins here: this checks the script's own logic."""
    log = tmp_path / "log"
    bodies = {
        "ray": '[ "$1" != start ] || exec sleep 600',
        "srun": "exec sleep 600",
        "scontrol": "",
        "cvrunner": driver,
    }
    for name, body in bodies.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{log}"\n{body}\n')
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_ON_NODE": "8", "SLURMD_NODENAME": "a"}
    job = subprocess.Popen(
        ["bash", ROOT / "configs/slurm.sbatch", "cv"], env=slurm | {"PATH": f"{tmp_path}:{os.defpath}"}
    )
    wait_until(lambda: log.exists() and "cvrunner cv --address" in log.read_text())
    if sent:
        job.send_signal(sent)
    assert job.wait(60) == status
    assert ("scontrol requeue 7" in log.read_text()) == requeued


def test_the_ray_job_runs_a_valid_command_on_its_own_cluster(cohort, tmp_path, monkeypatch):
    places = {"/home/ray/cvrunner": ROOT, "/study/images": cohort, "/study/run": tmp_path}
    command = read("configs/rayjob.yaml")["spec"]["entrypoint"]
    for place, path in places.items():
        command = command.replace(place, shlex.quote(str(path)))
    program, *arguments = shlex.split(command)
    # The study is checked in full, and stops where it would join the cluster.
    studies = []
    monkeypatch.setattr("cvrunner.commands.dry_run.dry_run", lambda study, _: studies.append(study))
    result = invoke(*arguments, "--dry-run")
    assert (program, result.exit_code) == ("cvrunner", 0), result.output
    ((study, config),) = ((each, each.config) for each in studies)
    assert (study.design, config.folds, config.repeats, len(study.declared) > 0) == ("cv", 5, 3, True)
    assert (config.data, config.out, config.executor) == (cohort, tmp_path, "ray")


def test_the_pins_suit_every_installed_package():
    pins = dict(line.split("==") for line in (ROOT / "configs/constraints.txt").read_text().splitlines()[1:])
    needs = [
        Requirement(text) for name in (*pins, "cvrunner", "mlflow", "tensorboard") for text in requires(name) or ()
    ]
    binding = [need for need in needs if need.name in pins and (not need.marker or need.marker.evaluate({"extra": ""}))]
    assert "pyarrow" in {need.name for need in binding}
    assert [str(need) for need in binding if pins[need.name] not in need.specifier] == []


@pytest.mark.parametrize("name", ["cluster.yaml", "configs/on-premise.yaml"])
def test_nodes_get_only_the_wheel_and_the_token(name):
    assert set(read(name)["file_mounts"].values()) == {"dist/cluster", "~/.ray/auth_token"}
    assert "resolve:ssm" not in str(read(name))


def write_wheel(folder, name, code="", metadata=""):
    with ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cluster.yaml", "configs/on-premise.yaml"])
def test_the_setup_installs_the_extras_and_a_second_one_the_new_code(tmp_path, name):
    """pip and the commands are real. The wheels are stand-ins, so that nothing is downloaded."""
    (mounted := tmp_path / "cvrunner").mkdir()
    (mounted / "constraints.txt").write_text((ROOT / "configs/constraints.txt").read_text())
    write_wheel(tmp_path, "optional")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "cvrunner-env"], check=True)
    programs = tmp_path / "cvrunner-env/bin"
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    node = {"env": offline | {"HOME": str(tmp_path), "PATH": f"{programs}:{os.defpath}"}, "cwd": programs}
    for code in ("old", "new"):
        extra = 'Provides-Extra: all\nRequires-Dist: optional; extra == "all"\n'
        write_wheel(mounted, "cvrunner", f"import optional; print('{code}')", extra)
        for command in (each for each in read(name)["setup_commands"] if "pip install" in each):
            subprocess.run(["bash", "-c", command], check=True, **node)
        assert subprocess.check_output(["python", "-c", "import cvrunner"], text=True, **node) == f"{code}\n"


def test_the_image_gets_every_extra_that_a_command_may_ask_for():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    def within(name):
        own = [Requirement(text).extras for text in extras[name] if text.startswith("cvrunner[")]
        return {name}.union(*(within(each) for names in own for each in names))

    assert within("all") == set(extras) - {"dev", "benchmarks"}
    assert "'.[all]'" in (ROOT / "configs/Dockerfile").read_text()


def test_the_head_on_premises_starts_the_autoscaler_that_uses_every_machine(tmp_path):
    (tmp_path / "ray").write_text('#!/bin/sh\necho "$1 $RAY_enable_autoscaler_v2"\n')
    (tmp_path / "ray").chmod(0o755)
    start = as_ray_up_sends(read("configs/on-premise.yaml")["head_start_ray_commands"])[-1]
    assert subprocess.check_output(["/bin/sh", "-c", start], env={"PATH": str(tmp_path)}, text=True) == "start 0\n"
