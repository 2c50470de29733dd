apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  serviceAccountName: web
  containers: [{name: busybox, image: "localhost/busybox:test"}]
---
apiVersion: v1
kind: Pod
metadata: {name: other, namespace: kube-system}
spec:
  containers: [{name: busybox, image: "localhost/busybox:test"}]
---
# The test itself listens in that pod's network namespace.
apiVersion: v1
kind: Service
metadata: {name: registry, namespace: shop}
spec:
  selector: {app: web}
  ports: [{port: 5000}]
