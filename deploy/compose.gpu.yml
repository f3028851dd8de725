# Gives Triton a GPU, on which it then places every model: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml
# Run `sonoguide models device cuda` on the repository first.
services:
  triton:
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
