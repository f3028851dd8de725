apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: sonoguide-models }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 2Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: triton }
spec:
  selector: { matchLabels: { app: triton } }
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  template:
    metadata: { labels: { app: triton } }
    spec:
      initContainers:
        - name: seed
          image: sonoguide
          args: [models, seed, /volume/repository]
          volumeMounts: [{ name: models, mountPath: /volume }]
      containers:
        - name: triton
          image: nvcr.io/nvidia/tritonserver:25.08-py3
          args:
            - tritonserver
            - --model-repository=/models
            - --model-control-mode=poll
            - --repository-poll-secs=2
            - --exit-on-error=false  # the service asks for each model that it needs, so no other may stop Triton
            - --strict-readiness=false
            - --allow-metrics=false
          env: [{ name: ORT_DISABLE_TELEMETRY, value: "1" }]
          startupProbe: { httpGet: { path: /v2/health/live, port: 8000 }, periodSeconds: 2, failureThreshold: 90 }
          livenessProbe: { httpGet: { path: /v2/health/live, port: 8000 } }
          readinessProbe: { httpGet: { path: /v2/health/ready, port: 8000 }, periodSeconds: 2 }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: models, mountPath: /models, subPath: repository, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: models, persistentVolumeClaim: { claimName: sonoguide-models } }
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: triton }
spec:
  selector: { app: triton }
  ports: [{ name: grpc, port: 8001, appProtocol: grpc }]
---
# Each service replica keeps one connection, so Triton's replicas share the load as the service's own grow.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: triton }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: triton }
  minReplicas: 2
  maxReplicas: 20
  metrics: [{ type: Resource, resource: { name: cpu, target: { type: Utilization, averageUtilization: 50 } } }]
