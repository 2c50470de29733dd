apiVersion: v2
name: dnsebpf
description: A node-local DNS dataplane for Kubernetes that answers cache hits in the kernel
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [dns, ebpf, nodelocaldns]
