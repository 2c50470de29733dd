{{- /* Helm does not wait for a DaemonSet that is a hook, but it does wait for a Job. */}}
{{- if and .Values.uninstall.hook (not .Values.uninstall.now) }}
{{- $name := printf "%s-uninstall" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . "uninstall" 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . "uninstall" 0) | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [{{ $name }}, {{ $name }}-all]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . "uninstall" 0) | nindent 2 }}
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
  {{- include "dnsebpf.uninstallMetadata" (list . "uninstall" 1) | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  activeDeadlineSeconds: {{ .Values.uninstall.timeoutSeconds }}
  template:
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}
      {{- /* No node may match the release's placement any more. */}}
      {{- include "dnsebpf.placement" (include "dnsebpf.anyNode" . | fromYaml) | nindent 6 }}
      containers:
        - name: wait
          {{- include "dnsebpf.image" . | nindent 10 }}
          args: [hook, wait, {{ $name }}]
          {{- if include "dnsebpf.skipsNodes" . }}
          env:
            - name: DNSEBPF_BEST_EFFORT
              value: {{ $name }}-all
            - name: DNSEBPF_PATIENCE
              value: {{ div .Values.uninstall.timeoutSeconds 4 }}s
          {{- end }}
          securityContext:
            {{- include "dnsebpf.unprivileged" . | nindent 12 }}
{{- end }}
