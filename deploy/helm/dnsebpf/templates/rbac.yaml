{{- define "dnsebpf.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}
    namespace: {{ .Release.Namespace }}
{{- end }}
{{- if not .Values.uninstall.now }}
{{- $dnsNamespace := first (splitList "/" .Values.dnsService) }}
{{- $configNamespaces := prepend .Values.importNamespaces "kube-system" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dnsebpf.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "dnsebpf.labels" . | nindent 4 }}
rules:
  # To learn this node's zone, if cluster DNS is routed by zone.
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
  - apiGroups: [""]
    resources: [namespaces]
    {{- if not .Values.rbac.kubernetesDirective }}
    resourceNames: [{{ $dnsNamespace }}]
    {{- end }}
    verbs: [list, watch]
  {{- if .Values.rbac.kubernetesDirective }}
  {{- include "dnsebpf.serviceRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "dnsebpf.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}
{{ include "dnsebpf.subjects" . }}
{{- range $namespace := uniq (append $configNamespaces $dnsNamespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels:
    {{- include "dnsebpf.labels" $ | nindent 4 }}
rules:
  {{- if has $namespace $configNamespaces }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if eq $namespace $dnsNamespace }}
  {{- include "dnsebpf.serviceRules" $ | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $namespace }}
  labels:
    {{- include "dnsebpf.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $.Release.Name }}
{{ include "dnsebpf.subjects" $ }}
{{- end }}
{{- end }}
{{- define "dnsebpf.serviceRules" -}}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}
