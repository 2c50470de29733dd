# The released daemon under node-cache's labels, with its own run directory.
apiVersion: v1
kind: ConfigMap
metadata: {name: released}
data:
  Corefile: |
    . {
        bind 203.0.113.2
        cache 300
        forward . 198.51.100.1
    }
---
apiVersion: v1
kind: Pod
metadata: {name: released, labels: {k8s-app: node-local-dns, test: remote}}
spec:
  nodeName: worker
  hostNetwork: true
  dnsPolicy: Default
  automountServiceAccountToken: false
  containers:
    - name: node-cache
      image: localhost/released:test
      args: [run, --dataplane=off, --corefile=/config/Corefile, --run-dir, /run/custom]
      volumeMounts: [{name: config, mountPath: /config}]
  volumes: [{name: config, configMap: {name: released}}]
---
# Stands in for the newer pod of a rollout that cannot reach the daemon.
apiVersion: v1
kind: Pod
metadata: {name: newer, labels: {app.kubernetes.io/name: dnsebpf, test: remote}}
spec:
  nodeName: node
  hostNetwork: true
  dnsPolicy: Default
  automountServiceAccountToken: false
  containers: [{name: dnsebpf, image: "localhost/busybox:test"}]
