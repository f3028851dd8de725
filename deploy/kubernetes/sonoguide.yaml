apiVersion: apps/v1
kind: Deployment
metadata: { name: sonoguide }
spec:
  selector: { matchLabels: { app: sonoguide } }
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  template:
    metadata: { labels: { app: sonoguide } }
    spec:
      containers:
        - name: sonoguide
          image: sonoguide
          env:
            - { name: SONOGUIDE_REDIS_URL, value: "redis://redis:6379" }
            - { name: SONOGUIDE_TRITON_URL, value: "triton:8001" }
            - { name: SONOGUIDE_MODEL_REPOSITORY, value: /models }
            - { name: SONOGUIDE_API_KEYS_FILE, value: /keys/keys }
            - { name: SONOGUIDE_DRAIN_SECONDS, value: "10" }
            - { name: SONOGUIDE_THREADS, value: "2" }  # One worker cannot use a large node. Replicas can.
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 50051 }
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 1, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2, timeoutSeconds: 6 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            # Uploads may take 3Gi. There is no CPU limit, since a clip that used it up would stall the live scans.
            limits: { memory: 5Gi }
          volumeMounts:
            - { name: models, mountPath: /models, subPath: repository, readOnly: true }
            - { name: keys, mountPath: /keys, readOnly: true }
            - { name: uploads, mountPath: /tmp }
      volumes:
        - { name: models, persistentVolumeClaim: { claimName: sonoguide-models } }
        - { name: keys, secret: { secretName: sonoguide-api-keys } }
        - { name: uploads, emptyDir: { medium: Memory, sizeLimit: 3Gi } }  # they never reach a disk
---
apiVersion: v1
kind: Service
metadata: { name: sonoguide }
spec:
  selector: { app: sonoguide }
  ports:
    - { name: http, port: 8080 }
    - { name: grpc, port: 50051, appProtocol: grpc }
---
# Resolves to every replica, ready or not, so that Prometheus scrapes each by itself.
apiVersion: v1
kind: Service
metadata: { name: sonoguide-replicas }
spec:
  selector: { app: sonoguide }
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{ name: http, port: 8080 }]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: sonoguide }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: sonoguide }
  minReplicas: 2
  maxReplicas: 20
  metrics: [{ type: Resource, resource: { name: cpu, target: { type: Utilization, averageUtilization: 50 } } }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: sonoguide }
spec:
  selector: { matchLabels: { app: sonoguide } }
  maxUnavailable: 1
