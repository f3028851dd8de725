apiVersion: 1
providers:
  - name: sonoguide
    options: { path: /etc/grafana/provisioning/dashboards }
