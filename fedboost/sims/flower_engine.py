"""Engine `flower`: Flower's own simulation runtime."""

import tomli_w

from fedboost.runs.result import Run
from fedboost.server.experiment import app_manifest
from fedboost.server.link import superlink_command
from fedboost.sims.launch import SERVER_APP, Launch
from fedboost.sims.ray_session import local_ray_environment


def run_on_flower(launch: Launch, clients: int, workers: int | None) -> Run:
    """Run the launch's job on a SuperLink that simulates its nodes."""
    link = {"default": "own", "own": {"address": f"127.0.0.1:{launch.port}", "insecure": True}}
    files = {
        "app/pyproject.toml": app_manifest(SERVER_APP, "fedboost.sims.flower_app:client"),
        "flwr/config.toml": tomli_w.dumps({"superlink": link}),
    }
    for path, content in files.items():
        (launch.scratch / path).parent.mkdir()
        (launch.scratch / path).write_text(content)
    launch.environment |= local_ray_environment(launch.scratch)
    federation = f"num-supernodes={clients} client-resources-num-cpus=1"
    if workers:
        federation += f" init-args-num-cpus={workers}"
    app = str(launch.scratch / "app")

    launch.start([*superlink_command("127.0.0.1", launch.port, None), "--simulation"])
    launch.wait(launch.listening)
    launch.start(["flwr", "run", app, "--stream", "--federation-config", federation])
    launch.wait(launch.finished)
    return Run.load(launch.out)
