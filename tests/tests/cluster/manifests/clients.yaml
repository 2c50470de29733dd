apiVersion: apps/v1
kind: Deployment
metadata: {name: client}
spec:
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      containers: [{name: busybox, image: "localhost/busybox:test"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: host-client}
spec:
  selector:
    matchLabels: {app: host-client}
  template:
    metadata:
      labels: {app: host-client}
    spec:
      hostNetwork: true
      containers: [{name: busybox, image: "localhost/busybox:test"}]
