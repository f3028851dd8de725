# kubectl create secret generic sonoguide-api-keys --from-literal=keys=KEY && kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sonoguide.yaml, triton.yaml, redis.yaml, network.yaml]
images:
  - { name: sonoguide, newName: sonoguide, newTag: latest }  # the image that you built from deploy/Dockerfile
patches:
  - target: { kind: Deployment }
    patch: |-
      - { op: add, path: /spec/template/spec/automountServiceAccountToken, value: false }
      - { op: add, path: /spec/template/spec/enableServiceLinks, value: false }
      - op: add
        path: /spec/template/spec/securityContext
        value: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: { type: RuntimeDefault } }
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
