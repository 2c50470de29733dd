# Rendered from helm/dnsebpf by `cargo xtask manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dnsebpf
  namespace: kube-system
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dnsebpf
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
rules:
  # To learn this node's zone, labels and CNI.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To name this node's pods, and to tell which of them a NetworkPolicy keeps from DNS.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  # Their labels choose who is served, and policies select by them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Policies can select by service accounts' labels. Only their metadata is read.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cilium-config]
    verbs: [list, watch]
  # To notice a new kind of policy at once.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # The CNIs' own policies, and what those refer to. Only the kinds that the cluster has are watched.
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies, ciliumlocalredirectpolicies]
    verbs: [list, watch]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [networkpolicies, globalnetworkpolicies, tiers, networksets, globalnetworksets, hostendpoints]
    verbs: [list, watch]
  - apiGroups: [crd.antrea.io]
    resources: [networkpolicies, clusternetworkpolicies, tiers, groups, clustergroups]
    verbs: [list, watch]
  - apiGroups: [k8s.ovn.org]
    resources: [egressfirewalls]
    verbs: [list, watch]
  - apiGroups: [networking.gke.io]
    resources: [fqdnnetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.aws]
    resources: [applicationnetworkpolicies, clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [vpcresources.k8s.aws]
    resources: [securitygrouppolicies]
    verbs: [list, watch]
  - apiGroups: [eks.amazonaws.com]
    resources: [nodeclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dnsebpf
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: dnsebpf
subjects:
  - kind: ServiceAccount
    name: dnsebpf
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dnsebpf
  namespace: kube-system
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dnsebpf
  namespace: kube-system
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: dnsebpf
subjects:
  - kind: ServiceAccount
    name: dnsebpf
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dnsebpf
  namespace: kube-system
  labels:
    app.kubernetes.io/name: dnsebpf
    app.kubernetes.io/instance: dnsebpf
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dnsebpf
      app.kubernetes.io/instance: dnsebpf
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dnsebpf
        app.kubernetes.io/instance: dnsebpf
        app.kubernetes.io/version: "0.1.0"
      annotations:
        kubectl.kubernetes.io/default-container: dnsebpf
    spec:
      serviceAccountName: dnsebpf
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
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
        # No ports are declared: the scheduler would keep a new pod off the node until the old one left.
        - name: dnsebpf
          image: localhost/dnsebpf:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --dns-service=kube-system/kube-dns
            - --upstream=cluster
            - --network-policy=respect
            - --metrics-address=:9253
            - --log-format=text
            - --log-level=info
            - --cgroup=/host/cgroup
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: DNSEBPF_PROBE_SOCKET
              value: /run/probe/socket
            - name: DNSEBPF_PIN_DIR
              value: /host/bpf/dnsebpf
            - name: DNSEBPF_INSTALLATION
              value: kube-system/dnsebpf
          # Two pods share the node's ports during an update, so an HTTP probe could reach the other one.
          startupProbe:
            exec:
              command: [dnsebpf, probe, live]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec:
              command: [dnsebpf, probe, ready]
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [dnsebpf, probe, live]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            limits:
              memory: 100Mi
            requests:
              cpu: 25m
              memory: 25Mi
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
            - name: probe
              mountPath: /run/probe
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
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
        - name: cgroup
          hostPath: {path: "/sys/fs/cgroup", type: Directory}
