# node-cache as Gardener deploys it, with our image in place of its own.
apiVersion: v1
kind: Service
metadata: {name: kube-dns-upstream}
spec:
  selector: {k8s-app: kube-dns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: node-local-dns}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata: {name: node-local-dns}
data:
  Corefile: |
    cluster.local:53 {
        errors
        cache 30
        reload
        loop
        bind 169.254.20.10 10.96.0.10
        forward . __PILLAR__CLUSTER__DNS__ {
            force_tcp
        }
        prometheus :9253
        health 169.254.20.10:8080
    }
    .:53 {
        errors
        cache 30
        bind 169.254.20.10 10.96.0.10
        forward . __PILLAR__UPSTREAM__SERVERS__
        prometheus :9253
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-local-dns}
spec:
  selector:
    matchLabels: {k8s-app: node-local-dns}
  template:
    metadata:
      labels: {k8s-app: node-local-dns, app.kubernetes.io/instance: node-local-dns}
    spec:
      serviceAccountName: node-local-dns
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node-cache
          image: DNSEBPF_IMAGE
          args: [-localip, "169.254.20.10,10.96.0.10", -conf, /etc/Corefile, -upstreamsvc, kube-dns-upstream, -health-port, "8080"]
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 25m, memory: 25Mi}
            limits: {memory: 100Mi}
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9253, protocol: TCP}
          livenessProbe:
            httpGet: {host: 169.254.20.10, path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
          # The same check, so that Ready shows that kubelet reaches it.
          readinessProbe:
            httpGet: {host: 169.254.20.10, path: /health, port: 8080}
            periodSeconds: 1
          volumeMounts:
            - {name: xtables-lock, mountPath: /run/xtables.lock}
            - {name: config, mountPath: /etc/coredns}
            - {name: kube-dns, mountPath: /etc/kube-dns}
      volumes:
        - name: xtables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        - name: kube-dns
          configMap: {name: kube-dns, optional: true}
        - name: config
          configMap:
            name: node-local-dns
            items: [{key: Corefile, path: Corefile.base}]
