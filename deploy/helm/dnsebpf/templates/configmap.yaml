{{- if and .Values.corefile (not .Values.uninstall.now) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: dnsebpf
  namespace: kube-system
  labels:
    {{- include "dnsebpf.labels" . | nindent 4 }}
data:
  {{- toYaml (dict "Corefile" .Values.corefile) | nindent 2 }}
{{- end }}
