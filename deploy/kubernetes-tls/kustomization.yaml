# The same deployment, with mutual TLS between the service and Triton. It needs two secrets with `ca.crt`, `tls.crt` and
# `tls.key`, as cert-manager writes them: `triton-server-tls`, for the name `triton`, and `triton-client-tls`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  - target: { kind: Deployment, name: triton }
    patch: |-
      - { op: add, path: /spec/template/spec/volumes/-, value: { name: tls, secret: { secretName: triton-server-tls } } }
      - { op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: { name: tls, mountPath: /tls } }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-use-ssl-mutual=true }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-root-cert=/tls/ca.crt }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-server-cert=/tls/tls.crt }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-server-key=/tls/tls.key }
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: { name: sonoguide }
      spec:
        template:
          spec:
            volumes: [{ name: tls, secret: { secretName: triton-client-tls } }]
            containers:
              - name: sonoguide
                volumeMounts: [{ name: tls, mountPath: /tls }]
                env:
                  - { name: SONOGUIDE_TRITON_TLS_CA, value: /tls/ca.crt }
                  - { name: SONOGUIDE_TRITON_TLS_CERTIFICATE, value: /tls/tls.crt }
                  - { name: SONOGUIDE_TRITON_TLS_KEY, value: /tls/tls.key }
