{{- if not .Values.uninstall.now }}
{{- /* An upgrade with --reuse-values has no hostQueries. */}}
{{- $hostQueries := .Values.hostQueries | default (dict "enabled" true) }}
{{- $cgroup := and $hostQueries.enabled $hostQueries.cgroup }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dnsebpf.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dnsebpf.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ .Values.maxSurge }}
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "dnsebpf.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- $annotations := dict "kubectl.kubernetes.io/default-container" "dnsebpf" }}
        {{- toYaml (mergeOverwrite $annotations (.Values.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "dnsebpf.placement" .Values | nindent 6 }}
      {{- if include "dnsebpf.mountsBPFFS" . }}
      {{- include "dnsebpf.mountBPFFS" . | nindent 6 }}
      {{- end }}
      containers:
        # No ports are declared: the scheduler would keep a new pod off the node until the old one left.
        - name: dnsebpf
          {{- include "dnsebpf.image" . | nindent 10 }}
          args:
            - run
            {{- if eq (.Values.mode | default "serve") "observe" }}
            - --mode=observe
            {{- end }}
            {{- with .Values.localIPs }}
            - {{ printf "--local-ip=%s" (join "," .) | quote }}
            {{- end }}
            - --dns-service={{ .Values.dnsService }}
            {{- with .Values.clusterDomain }}
            - --cluster-domain={{ . }}
            {{- end }}
            - --upstream={{ .Values.upstream }}
            - --network-policy={{ .Values.networkPolicy }}
            {{- with .Values.socketBalancer }}
            {{- if ne . "auto" }}
            - --socket-balancer={{ . }}
            {{- end }}
            {{- end }}
            - --metrics-address=:{{ .Values.metricsPort }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range .Values.importNamespaces }}
            - --import-namespace={{ . }}
            {{- end }}
            {{- with .Values.importSelector }}
            - {{ printf "--import-selector=%s" . | quote }}
            {{- end }}
            {{- with .Values.namespaceSelector }}
            - {{ printf "--namespace-selector=%s" . | quote }}
            {{- end }}
            {{- with .Values.podSelector }}
            - {{ printf "--pod-selector=%s" . | quote }}
            {{- end }}
            {{- with .Values.forceTCP }}
            - {{ printf "--force-tcp=%s" (join "," .) | quote }}
            {{- end }}
            {{- if eq (toString .Values.readAhead) "false" }}
            - --read-ahead=off
            {{- end }}
            {{- if not $hostQueries.enabled }}
            - --host-queries=off
            {{- end }}
            {{- if $cgroup }}
            - --cgroup=/host/cgroup
            {{- end }}
            {{- if .Values.hostResolvConf.manage }}
            - --manage-resolv-conf=/host/etc/resolv.conf
            {{- if .Values.hostResolvConf.searchDomains }}
            - --host-search-domains
            {{- end }}
            {{- with .Values.hostResolvConf.kubeletResolvConf }}
            - {{ printf "--kubelet-resolv-conf=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: DNSEBPF_PROBE_SOCKET
              value: /run/probe/socket
            {{- include "dnsebpf.hostEnv" . | nindent 12 }}
            {{- include "dnsebpf.installationEnv" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # Two pods share the node's ports during an update, so an HTTP probe could reach the other one.
          startupProbe:
            exec:
              command: [dnsebpf, probe, live]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec:
              command: [dnsebpf, probe, ready]
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            exec:
              command: [dnsebpf, probe, live]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "dnsebpf.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- include "dnsebpf.hostMounts" .Values.hostResolvConf.manage | nindent 12 }}
            - name: probe
              mountPath: /run/probe
            {{- if $cgroup }}
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "dnsebpf.hostVolumes" .Values.hostResolvConf.manage | nindent 8 }}
        - name: probe
          emptyDir: {}
        {{- if include "dnsebpf.mountsBPFFS" . }}
        - name: host-proc
          hostPath: {path: /proc, type: Directory}
        {{- end }}
        {{- with $cgroup }}
        - name: cgroup
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
