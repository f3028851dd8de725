"""The deployment files, checked by their own tools and run as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml
from tests.support import servers
from typer.main import get_command

from sonoguide.cli.app import app

DEPLOY = servers.ROOT / "deploy"
KEY = "a-key-for-the-deployment"


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=servers.ROOT, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose(*overrides):
    files = [f"--file={path}" for path in ("docker-compose.yml", *overrides)]
    settings = {name: value for name, value in os.environ.items() if not name.startswith("SONOGUIDE_")}
    return json.loads(
        output(
            servers.tool("docker-compose"), *files, "config", "--format=json", env=settings | {"SONOGUIDE_API_KEY": KEY}
        )
    )["services"]


def test_only_the_service_is_published():
    services = compose("deploy/compose.gpu.yml")
    assert {name: {port["host_ip"] for port in s["ports"]} for name, s in services.items() if "ports" in s} == {
        "sonoguide": {"127.0.0.1"}
    }
    assert services["triton"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert compose("deploy/compose.grafana.yml")["grafana"]["ports"][0]["host_ip"] == "127.0.0.1"


def test_the_image_is_well_formed_and_not_root():
    output(Path(sys.executable).with_name("hadolint"), DEPLOY / "Dockerfile")
    assert re.findall(r"(?m)^USER (\d+)", (DEPLOY / "Dockerfile").read_text("utf-8")) == ["10001"]


def test_every_alert_is_tested_and_fires():
    output(servers.tool("promtool"), "test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    names = [
        set(re.findall(r"alert(?:name)?: (\w+)", path.read_text("utf-8"))) for path in DEPLOY.glob("prometheus/alerts*")
    ]
    assert names[0] == names[1]


def test_kubernetes_has_probes_autoscaling_and_only_real_settings():
    resources = list(yaml.safe_load_all(output(servers.tool("kustomize"), "build", DEPLOY / "kubernetes")))
    pods = {r["metadata"]["name"]: r["spec"]["template"]["spec"] for r in resources if r["kind"] == "Deployment"}
    for pod in pods.values():
        assert pod["securityContext"]["runAsNonRoot"]
        assert {"livenessProbe", "readinessProbe", "resources"} < set(pod["containers"][0])
    assert {r["spec"]["scaleTargetRef"]["name"] for r in resources if "Autoscaler" in r["kind"]} == {
        "sonoguide",
        "triton",
    }
    known = {option.envvar for option in get_command(app).commands["serve"].params}
    assert {variable["name"] for variable in pods["sonoguide"]["containers"][0]["env"]} < known


def test_the_compose_commands_run_and_every_query_finds_its_metric(tmp_path, scan):
    services = compose()
    redis, triton, prometheus = (servers.free_port() for _ in range(3))
    (tmp_path / "api_key").write_text(KEY)
    configuration = shutil.copytree(DEPLOY / "prometheus", tmp_path / "etc")
    local = {"redis:6379": f"127.0.0.1:{redis}", "triton:8001": f"127.0.0.1:{triton}", "/models": servers.REPOSITORY}
    local |= {"/run/secrets": tmp_path, "/etc/prometheus": configuration, "=/prometheus": f"={tmp_path}/data"}

    def localised(text):
        return re.sub("|".join(local), lambda found: str(local[found[0]]), text)

    def command(name):
        return [localised(word) for word in services[name]["command"]]

    with ExitStack() as stack:
        stack.enter_context(servers.redis(tmp_path, redis, *command("redis")[1:]))
        stack.enter_context(servers.triton(tmp_path, None, *command("triton")[1:], port=triton))
        variables = {name: localised(value) for name, value in services["sonoguide"]["environment"].items()}
        server = stack.enter_context(
            servers.service(
                tmp_path, *command("sonoguide")[1:], env=variables, headers={"authorization": f"Bearer {KEY}"}
            )
        )
        server.steps(scan.packets())
        server.post("0" * 32, {"sequence": 1})
        local["sonoguide:8080"] = server.http.base_url.netloc.decode()
        (configuration / "prometheus.yml").write_text(localised((configuration / "prometheus.yml").read_text("utf-8")))
        listening = [servers.tool("prometheus"), *command("prometheus"), f"--web.listen-address=127.0.0.1:{prometheus}"]
        running = stack.enter_context(servers.process(listening, tmp_path / "prometheus.log"))
        running.wait_until(lambda: "ready to receive" in running.log.read_text("utf-8"))

        def series(query):
            found = httpx.get(f"http://127.0.0.1:{prometheus}/api/v1/query", params={"query": query}, trust_env=False)
            return found.raise_for_status().json()["data"]["result"]

        running.wait_until(lambda: series("rate(sonoguide_packets_total[1m])"))
        dashboard = json.loads((DEPLOY / "grafana/provisioning/dashboards/sonoguide.json").read_text("utf-8"))
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        queries += re.findall(r"sonoguide_\w+", (configuration / "alerts.yml").read_text("utf-8"))
        assert [query for query in queries if not series(query)] == []
