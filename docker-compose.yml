# SONOGUIDE_API_KEY=$(openssl rand -hex 16) docker compose up --build
name: sonoguide

x-hardened: &hardened
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]

services:
  sonoguide:
    <<: *hardened
    build: { context: ., dockerfile: deploy/Dockerfile }
    command: [serve, --redis-url, "redis://redis:6379", --triton-url, "triton:8001", --model-repository, /models]
    environment:
      SONOGUIDE_API_KEYS_FILE: /run/secrets/api_key
      # A worker can use two cores and 1 GB at most, however large the machine is. For more scans, add workers.
      SONOGUIDE_WORKERS: ${SONOGUIDE_WORKERS:-1}
      SONOGUIDE_THREADS: "2"
    secrets: [api_key]
    volumes: ["${SONOGUIDE_MODEL_REPOSITORY:-./model_repository}:/models:ro"]
    tmpfs: ["/tmp:size=3g"]  # uploads never reach a disk
    ports: ["${SONOGUIDE_PUBLISH_ON:-127.0.0.1}:8080:8080", "${SONOGUIDE_PUBLISH_ON:-127.0.0.1}:50051:50051"]
    networks:
      inside: { aliases: [sonoguide-replicas] }  # the name that Prometheus looks up
      outside: {}
    depends_on: [redis, triton]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=4)"]
      interval: 10s
      start_period: 60s

  triton:
    <<: *hardened
    image: nvcr.io/nvidia/tritonserver:25.08-py3
    user: "10001:10001"
    command:
      - tritonserver
      - --model-repository=/models
      - --model-control-mode=poll
      - --repository-poll-secs=2
      - --exit-on-error=false  # the service asks for each model that it needs, so no other may stop Triton
      # One thread for each instance, also with the configs of Sonoguide 0.3. Set 0 to go by each model's config.
      - --backend-config=onnxruntime,enable-global-threadpool=${SONOGUIDE_TRITON_ONE_THREAD:-1}
      - --backend-config=onnxruntime,intra_op_thread_count=1
      - --backend-config=onnxruntime,inter_op_thread_count=1
      - --allow-http=false
      - --allow-metrics=false
    environment:
      ORT_DISABLE_TELEMETRY: "1"
    volumes: ["${SONOGUIDE_MODEL_REPOSITORY:-./model_repository}:/models:ro"]

  redis:
    <<: *hardened
    image: redis:7.2-alpine
    user: redis
    # Sessions last minutes, so nothing is saved. When it is full, it refuses new ones, and live scans go on.
    command: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, noeviction]

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    secrets: [api_key]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes: ["./deploy/grafana/provisioning:/etc/grafana/provisioning:ro"]

networks:
  inside: { internal: true }
  outside: {}

secrets:
  api_key: { environment: SONOGUIDE_API_KEY }

volumes:
  prometheus: {}
