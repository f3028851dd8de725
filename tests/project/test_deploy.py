"""The deployment files, checked by their own tools and run as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
import yaml
from tests.support import certificates, servers
from tritonclient.grpc.service_pb2 import ServerReadyRequest

from sonoguide.cli.app import command_named
from sonoguide.engines.triton import Triton, tls_credentials
from sonoguide.releases.contract import MODELS
from sonoguide.releases.repository import read_manifest

pytestmark = pytest.mark.slow

DEPLOY = servers.ROOT / "deploy"
KEY = "a-key-for-the-deployment"


def with_local(text, local):
    return re.sub("|".join(local), lambda found: str(local[found[0]]), text)


def as_in_0_3(config):
    return config[: config.index("version_policy")] + "version_policy { all {} }\n"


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


def kubernetes(folder="kubernetes"):
    resources = list(yaml.safe_load_all(output(servers.tool("kustomize"), "build", DEPLOY / folder)))
    pods = {r["metadata"]["name"]: r["spec"]["template"]["spec"] for r in resources if r["kind"] == "Deployment"}
    return resources, pods


@pytest.mark.parametrize("folder", ["kubernetes", "kubernetes-tls"])
def test_kubernetes_has_probes_autoscaling_and_only_real_settings(folder):
    resources, pods = kubernetes(folder)
    for pod in pods.values():
        assert pod["securityContext"]["runAsNonRoot"]
        assert {"livenessProbe", "readinessProbe", "resources"} < set(pod["containers"][0])
    assert {r["spec"]["scaleTargetRef"]["name"] for r in resources if "Autoscaler" in r["kind"]} == {
        "sonoguide",
        "triton",
    }
    known = {option.envvar for option in command_named("serve").params}
    assert {variable["name"] for variable in pods["sonoguide"]["containers"][0]["env"]} < known


def test_a_worker_gets_few_threads_however_large_the_node_is():
    container = kubernetes()[1]["sonoguide"]["containers"][0]
    assert {"name": "SONOGUIDE_THREADS", "value": "2"} in container["env"]
    assert "cpu" not in container["resources"]["limits"]  # A clip would use the quota up, whatever its priority.
    assert compose()["sonoguide"]["environment"]["SONOGUIDE_THREADS"] == "2"


def test_uploads_stay_in_memory():
    pod = kubernetes()[1]["sonoguide"]
    (mount,) = [each["name"] for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/tmp"]
    assert [each["emptyDir"]["medium"] for each in pod["volumes"] if each["name"] == mount] == ["Memory"]
    assert compose()["sonoguide"]["tmpfs"][0].startswith("/tmp:")


def test_prometheus_finds_each_replica_even_an_unready_one():
    path = DEPLOY / "prometheus/prometheus.yml"
    output(servers.tool("promtool"), "check", "config", "--syntax-only", path)
    (name,) = yaml.safe_load(path.read_text("utf-8"))["scrape_configs"][0]["dns_sd_configs"][0]["names"]
    (service,) = [r["spec"] for r in kubernetes()[0] if (r["kind"], r["metadata"]["name"]) == ("Service", name)]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    assert name in compose()["sonoguide"]["networks"]["inside"]["aliases"]


def test_the_kubernetes_triton_starts_beside_versions_that_cannot_be_loaded(tmp_path):
    """On a volume of Sonoguide 0.3, with the arguments and TLS settings of the overlay."""
    pods = kubernetes("kubernetes-tls")[1]
    volume = shutil.copytree(servers.REPOSITORY, tmp_path / "volume/repository")
    config = volume / "skill/config.pbtxt"
    config.write_text(as_in_0_3(config.read_text("utf-8")))
    shutil.copytree(volume / "skill", volume / "forgotten")
    (volume / "skill/7").mkdir()
    (volume / "skill/7/model.onnx").write_bytes(b"half a file")
    seeding = [word.replace("/volume", f"{tmp_path}/volume") for word in pods["triton"]["initContainers"][0]["args"]]
    assert servers.sonoguide(*seeding).returncode == 0
    for name in set(MODELS) - {"skill"}:  # to start sooner
        shutil.rmtree(volume / name)

    pems = certificates.issue(tmp_path / "tls")
    local = {"/models": volume, "/tls/ca.crt": pems.authority, "/tls/tls.crt": pems.certificate}
    local["/tls/tls.key"] = pems.key
    arguments = [with_local(word, local) for word in pods["triton"]["containers"][0]["args"][1:]]
    variables = {each["name"]: each["value"] for each in pods["sonoguide"]["containers"][0]["env"]}
    tls = tls_credentials(*(local[variables[f"SONOGUIDE_TRITON_TLS_{name}"]] for name in ("CA", "CERTIFICATE", "KEY")))
    with servers.triton(tmp_path, None, *arguments) as running, closing(Triton(running.url, tls)) as triton:
        assert triton.call("ServerReady", ServerReadyRequest(), "skill").ready
        assert "score" in triton.engine(read_manifest(volume)).signature("skill").outputs
        assert "'forgotten'" in running.log.read_text("utf-8")
        assert set(servers.triton_threads(running)) == {"1"}


def test_the_compose_commands_run_and_every_query_finds_its_metric(tmp_path, scan):
    services = compose()
    redis, triton, prometheus = (servers.free_port() for _ in range(3))
    (tmp_path / "api_key").write_text(KEY)
    configuration = shutil.copytree(DEPLOY / "prometheus", tmp_path / "etc")
    models = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    for config in models.glob("*/config.pbtxt"):
        config.write_text(as_in_0_3(config.read_text("utf-8")))
    (models / "forgotten/1").mkdir(parents=True)
    local = {"redis:6379": f"127.0.0.1:{redis}", "triton:8001": f"127.0.0.1:{triton}", "/models": models}
    local |= {"/run/secrets": tmp_path, "/etc/prometheus": configuration, "=/prometheus": f"={tmp_path}/data"}

    def command(name):
        return [with_local(word, local) for word in services[name]["command"]]

    with ExitStack() as stack:
        store = stack.enter_context(servers.redis(tmp_path, redis, *command("redis")[1:]))
        engine = stack.enter_context(servers.triton(tmp_path, None, *command("triton")[1:], port=triton))
        assert set(servers.triton_threads(engine)) == {"1"}
        variables = {name: with_local(value, local) for name, value in services["sonoguide"]["environment"].items()}
        server = stack.enter_context(
            servers.service(
                tmp_path, *command("sonoguide")[1:], env=variables, headers={"authorization": f"Bearer {KEY}"}
            )
        )
        server.steps(scan.packets())
        server.post("0" * 32, {"sequence": 1})
        store.kill()
        assert server.http.get("/readyz").status_code == 503
        scraping = with_local((configuration / "prometheus.yml").read_text("utf-8"), local)
        here = f"static_configs: [{{ targets: ['{server.http.base_url.netloc.decode()}'] }}]"  # and no name looked up
        scraping, replaced = re.subn("dns_sd_configs.*", here, scraping)
        assert replaced == 1
        (configuration / "prometheus.yml").write_text(scraping)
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
        queries.append('sonoguide_errors_total{code="not_ready"}')
        assert [query for query in queries if not series(query)] == []
