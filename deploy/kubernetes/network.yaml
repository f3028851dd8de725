# Only the service may reach Triton and Redis, and they may reach nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: sonoguide-backends }
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [triton, redis] }]
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ podSelector: { matchLabels: { app: sonoguide } } }]
      ports: [{ port: 8001 }, { port: 6379 }]
