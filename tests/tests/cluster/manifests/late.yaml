apiVersion: apps/v1
kind: Deployment
metadata: {name: late}
spec:
  selector:
    matchLabels: {app: late}
  template:
    metadata:
      labels: {app: late}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      containers: [{name: busybox, image: "localhost/busybox:test"}]
