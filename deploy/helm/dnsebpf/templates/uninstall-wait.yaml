{{- /* Helm does not wait for a DaemonSet that is a hook, but it does wait for a Job. */}}
{{- if and .Values.uninstall.hook (not .Values.uninstall.now) }}
{{- $name := printf "%s-uninstall" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . 0) | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . 0) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . 1) | nindent 2 }}
spec:
  activeDeadlineSeconds: {{ .Values.uninstall.timeoutSeconds }}
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}
      {{- include "dnsebpf.placement" . | nindent 6 }}
      containers:
        - name: wait
          {{- include "dnsebpf.image" . | nindent 10 }}
          args: [hook, wait, {{ $name }}]
          securityContext:
            {{- include "dnsebpf.unprivileged" . | nindent 12 }}
{{- end }}
