{{- define "dnsebpf.selector" -}}
app.kubernetes.io/name: dnsebpf
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "dnsebpf.labels" -}}
{{ include "dnsebpf.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "dnsebpf.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "dnsebpf.labels" . | nindent 2 }}
{{- end }}

{{- define "dnsebpf.image" -}}
image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every pod of the chart shares. None of them depends on cluster DNS or the CNI. */}}
{{- define "dnsebpf.placement" -}}
hostNetwork: true
dnsPolicy: Default
{{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "dnsebpf.securityContext" -}}
{{- $capabilities := list "NET_ADMIN" "BPF" "PERFMON" }}
{{- $seccomp := "Unconfined" }}
{{- if eq .Values.privileges "sysAdmin" }}
{{- $capabilities = list "NET_ADMIN" "SYS_ADMIN" "NET_BIND_SERVICE" }}
{{- $seccomp = "RuntimeDefault" }}
{{- end }}
{{- $context := dict "runAsUser" 0 "readOnlyRootFilesystem" true "seccompProfile" (dict "type" $seccomp) }}
{{- $_ := set $context "capabilities" (dict "drop" (list "ALL") "add" $capabilities) }}
{{- $_ := set $context "allowPrivilegeEscalation" false }}
{{- /* The runtime's profile allows no D-Bus call, and so none to systemd-resolved. */}}
{{- if and .Values.hostResolvConf.manage (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $_ := set $context "appArmorProfile" (dict "type" "Unconfined") }}
{{- end }}
{{- toYaml (mergeOverwrite $context .Values.securityContext) }}
{{- end }}

{{- define "dnsebpf.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65534
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "dnsebpf.hostEnv" -}}
- name: DNSEBPF_PIN_DIR
  value: /host/bpf/dnsebpf
{{- end }}

{{- define "dnsebpf.hostMounts" -}}
# Not at /sys/fs/bpf, where the runtime's AppArmor profile denies writes.
- name: bpffs
  mountPath: /host/bpf
- name: state
  mountPath: /var/lib/dnsebpf
- name: run
  mountPath: /run/dnsebpf
{{- if .Values.hostResolvConf.manage }}
- name: host-etc
  mountPath: /host/etc
- name: host-run
  mountPath: /host/run
  readOnly: true
{{- end }}
{{- end }}

{{- define "dnsebpf.hostVolumes" -}}
- name: bpffs
  hostPath: {path: /sys/fs/bpf, type: Directory}
- name: state
  hostPath: {path: /var/lib/dnsebpf, type: DirectoryOrCreate}
- name: run
  hostPath: {path: /run/dnsebpf, type: DirectoryOrCreate}
{{- if .Values.hostResolvConf.manage }}
- name: host-etc
  hostPath: {path: /etc, type: Directory}
- name: host-run
  hostPath: {path: /run, type: Directory}
{{- end }}
{{- end }}

{{/* Takes the chart's context and the hook's weight. */}}
{{- define "dnsebpf.uninstallMetadata" -}}
{{- $ := first . -}}
name: {{ $.Release.Name }}-uninstall
namespace: {{ $.Release.Namespace }}
{{- if not $.Values.uninstall.now }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
