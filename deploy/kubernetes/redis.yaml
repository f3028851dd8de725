# One Redis: if it restarts, live scans start over and say so. For more, point the service at Sentinel or a cluster.
apiVersion: apps/v1
kind: Deployment
metadata: { name: redis }
spec:
  selector: { matchLabels: { app: redis } }
  strategy: { type: Recreate }
  template:
    metadata: { labels: { app: redis } }
    spec:
      containers:
        - name: redis
          image: redis:7.2-alpine
          args: [redis-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, noeviction]
          livenessProbe: { exec: { command: [redis-cli, ping] } }
          readinessProbe: { exec: { command: [redis-cli, ping] }, periodSeconds: 2 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 768Mi }
---
apiVersion: v1
kind: Service
metadata: { name: redis }
spec:
  selector: { app: redis }
  ports: [{ name: redis, port: 6379 }]
