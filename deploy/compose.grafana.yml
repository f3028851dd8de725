# Shows the dashboard on this machine's port 3000, to anyone who can reach its loopback.
services:
  grafana:
    ports: ["127.0.0.1:3000:3000"]
    networks: [inside, outside]
