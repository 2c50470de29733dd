{{- /* Takes the chart's context, the end of the DaemonSet's name, and the values that place it. */}}
{{- define "dnsebpf.cleanUp" -}}
{{- $ := first . -}}
{{- $suffix := index . 1 -}}
{{- /* Another release may have managed the file, though this one does not. */ -}}
{{- $restoresResolvConf := or $.Values.hostResolvConf.manage $.Values.uninstall.anyRelease -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dnsebpf.uninstallMetadata" (list $ $suffix 0) | nindent 2 }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: dnsebpf-{{ $suffix }}
      app.kubernetes.io/instance: {{ $.Release.Name }}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      {{- include "dnsebpf.placement" (last .) | nindent 6 }}
      # The pod is ready once its node is clean.
      initContainers:
        - name: uninstall
          {{- include "dnsebpf.image" $ | nindent 10 }}
          args: [uninstall, --wait=60s]
          env:
            {{- include "dnsebpf.hostEnv" $ | nindent 12 }}
            {{- if not $.Values.uninstall.anyRelease }}
            {{- include "dnsebpf.installationEnv" $ | nindent 12 }}
            {{- end }}
          securityContext:
            {{- include "dnsebpf.securityContext" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- include "dnsebpf.hostMounts" $restoresResolvConf | nindent 12 }}
      containers:
        - name: done
          {{- include "dnsebpf.image" $ | nindent 10 }}
          args: [hook, idle]
          securityContext:
            {{- include "dnsebpf.unprivileged" $ | nindent 12 }}
      volumes:
        {{- include "dnsebpf.hostVolumes" $restoresResolvConf | nindent 8 }}
{{- end }}
{{- if or .Values.uninstall.hook .Values.uninstall.now }}
{{ include "dnsebpf.cleanUp" (list . "uninstall" .Values) }}
{{- /* This one is apart because it may meet nodes that cannot run the image, and the hook must not fail for those. */}}
{{- if include "dnsebpf.skipsNodes" . }}
---
{{ include "dnsebpf.cleanUp" (list . "uninstall-all" (include "dnsebpf.everyNode" . | fromYaml)) }}
{{- end }}
{{- end }}
