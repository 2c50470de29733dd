{{- if or .Values.uninstall.hook .Values.uninstall.now }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list . 0) | nindent 2 }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: dnsebpf-uninstall
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      {{- include "dnsebpf.placement" . | nindent 6 }}
      # The pod is ready once its node is clean.
      initContainers:
        - name: uninstall
          {{- include "dnsebpf.image" . | nindent 10 }}
          args: [uninstall, --wait=60s]
          env:
            {{- include "dnsebpf.hostEnv" . | nindent 12 }}
          securityContext:
            {{- include "dnsebpf.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- include "dnsebpf.hostMounts" . | nindent 12 }}
      containers:
        - name: done
          {{- include "dnsebpf.image" . | nindent 10 }}
          args: [hook, idle]
          securityContext:
            {{- include "dnsebpf.unprivileged" . | nindent 12 }}
      volumes:
        {{- include "dnsebpf.hostVolumes" . | nindent 8 }}
{{- end }}
