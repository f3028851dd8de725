global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sonoguide
    authorization:
      credentials_file: /run/secrets/api_key
    # Each replica by its own address: behind one, their counters would be mixed.
    dns_sd_configs: [{ names: [sonoguide-replicas], type: A, port: 8080, refresh_interval: 10s }]
