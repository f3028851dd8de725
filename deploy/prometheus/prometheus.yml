global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sonoguide
    authorization:
      credentials_file: /run/secrets/api_key
    static_configs:
      - targets: ["sonoguide:8080"]
