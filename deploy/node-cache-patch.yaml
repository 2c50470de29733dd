# Rendered from helm/dnsebpf by `cargo xtask manifests`.
---
# A strategic merge patch for node-cache's DaemonSet, whose arguments, ports and resources stay.
spec:
  template:
    spec:
      automountServiceAccountToken: true
      initContainers:
        # It does nothing where the node has a bpffs, and succeeds even if it cannot mount one.
        - name: mount-bpffs
          image: localhost/dnsebpf:0.1.0
          imagePullPolicy: IfNotPresent
          args: [hook, mount-bpffs, --volume=/host/bpf, --mount-namespace=/host/proc/1/ns/mnt]
          resources:
            limits:
              memory: 100Mi
            requests:
              cpu: 25m
              memory: 25Mi
          securityContext:
            # The runtime's AppArmor profile denies mounts, and this lifts it in every version of Kubernetes.
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          volumeMounts:
            - name: bpffs
              mountPath: /host/bpf
              readOnly: true
            - name: host-proc
              mountPath: /host/proc
              readOnly: true
      containers:
        - name: node-cache
          image: localhost/dnsebpf:0.1.0
          imagePullPolicy: IfNotPresent
          command: null
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: DNSEBPF_PROBE_SOCKET
              value: /run/probe/socket
            - name: DNSEBPF_PIN_DIR
              value: /host/bpf/dnsebpf
          # These halt the rollout at its first nodes if the daemon cannot answer there.
          startupProbe:
            httpGet: null
            tcpSocket: null
            exec:
              command: [dnsebpf, probe, live]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            httpGet: null
            tcpSocket: null
            exec:
              command: [dnsebpf, probe, ready]
            periodSeconds: 10
            timeoutSeconds: 10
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
            privileged: false
            readOnlyRootFilesystem: false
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
            - name: probe
              mountPath: /run/probe
      volumes:
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: state
          hostPath: {path: /var/lib/dnsebpf, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/dnsebpf, type: DirectoryOrCreate}
        - name: probe
          emptyDir: {}
        - name: host-proc
          hostPath: {path: /proc, type: Directory}
