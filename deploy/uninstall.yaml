# Rendered from helm/dnsebpf by `cargo xtask manifests`.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dnsebpf-uninstall
  namespace: kube-system
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: dnsebpf-uninstall
      app.kubernetes.io/instance: dnsebpf
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      # The pod is ready once its node is clean.
      initContainers:
        - name: uninstall
          image: localhost/dnsebpf:0.1.0
          imagePullPolicy: IfNotPresent
          args: [uninstall, --wait=60s]
          env:
            - name: DNSEBPF_PIN_DIR
              value: /host/bpf/dnsebpf
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add:
              - NET_ADMIN
              - SYS_ADMIN
              - NET_BIND_SERVICE
              - SYS_RESOURCE
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seLinuxOptions:
              level: s0
              type: spc_t
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # Not at /sys/fs/bpf, where the runtime's AppArmor profile denies writes.
            - name: bpffs
              mountPath: /host/bpf
            - name: state
              mountPath: /var/lib/dnsebpf
            - name: run
              mountPath: /run/dnsebpf
            - name: host-etc
              mountPath: /host/etc
            - name: host-run
              mountPath: /host/run
              readOnly: true
      containers:
        - name: done
          image: localhost/dnsebpf:0.1.0
          imagePullPolicy: IfNotPresent
          args: [hook, idle]
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: state
          hostPath: {path: /var/lib/dnsebpf, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/dnsebpf, type: DirectoryOrCreate}
        - name: host-etc
          hostPath: {path: /etc, type: Directory}
        - name: host-run
          hostPath: {path: /run, type: Directory}
