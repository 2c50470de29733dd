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

{{/*
What every pod of the chart shares. None of them depends on cluster DNS or the CNI.
Takes the chart's values, or others with the same keys.
*/}}
{{- define "dnsebpf.placement" -}}
hostNetwork: true
dnsPolicy: Default
{{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
{{- with get $ $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The chart's values, changed to select every Linux node. */}}
{{- define "dnsebpf.everyNode" -}}
{{- $values := pick .Values "priorityClassName" "imagePullSecrets" }}
{{- $_ := set $values "nodeSelector" (dict "kubernetes.io/os" "linux") }}
{{- $_ := set $values "tolerations" (list (dict "operator" "Exists")) }}
{{- toYaml $values }}
{{- end }}

{{/* The chart's values, changed so that the nodes which they select are only preferred. */}}
{{- define "dnsebpf.anyNode" -}}
{{- $labels := list }}
{{- range $key, $value := .Values.nodeSelector }}
{{- $labels = append $labels (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list dict) (.Values.affinity | default dict) }}
{{- $preferred := list }}
{{- range $terms }}
{{- $term := set (deepCopy .) "matchExpressions" (concat $labels (.matchExpressions | default list)) }}
{{- $preferred = append $preferred (dict "weight" 100 "preference" $term) }}
{{- end }}
{{- $values := pick .Values "priorityClassName" "imagePullSecrets" "tolerations" }}
{{- $_ := set $values "nodeSelector" (dict "kubernetes.io/os" "linux") }}
{{- $_ := set $values "affinity" (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred)) }}
{{- toYaml $values }}
{{- end }}

{{/* Not empty if the values may keep the daemon off a Linux node, where it may have run before. */}}
{{- define "dnsebpf.skipsNodes" -}}
{{- $labels := omit (.Values.nodeSelector | default dict) "kubernetes.io/os" }}
{{- $toleratesAll := has (dict "operator" "Exists") (.Values.tolerations | default list) }}
{{- if or $labels .Values.affinity (not $toleratesAll) }}true{{ end }}
{{- end }}

{{/* A daemon records this on its node, so that uninstalling another release leaves the node alone. */}}
{{- define "dnsebpf.installationEnv" -}}
- name: DNSEBPF_INSTALLATION
  value: {{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{/* Not empty if the daemon gets SYS_ADMIN. A list of the user's replaces that of `privileges`. */}}
{{- define "dnsebpf.hasSysAdmin" -}}
{{- with ((.Values.securityContext | default dict).capabilities | default dict).add }}
{{- if or (has "SYS_ADMIN" .) (has "ALL" .) }}true{{ end }}
{{- else }}
{{- if ne (toString .Values.privileges) "userNamespace" }}true{{ end }}
{{- end }}
{{- end }}

{{- define "dnsebpf.securityContext" -}}
{{- $capabilities := list "NET_ADMIN" "SYS_ADMIN" "NET_BIND_SERVICE" "SYS_RESOURCE" }}
{{- if eq (toString .Values.privileges) "userNamespace" }}
{{- $capabilities = list "NET_ADMIN" "BPF" "PERFMON" }}
{{- end }}
{{- /* The runtime's profile allows a new namespace only with SYS_ADMIN. */}}
{{- $hasSysAdmin := not (empty (include "dnsebpf.hasSysAdmin" .)) }}
{{- $seccomp := ternary "RuntimeDefault" "Unconfined" $hasSysAdmin }}
{{- $context := dict "runAsUser" 0 "readOnlyRootFilesystem" true "seccompProfile" (dict "type" $seccomp) }}
{{- $_ := set $context "capabilities" (dict "drop" (list "ALL") "add" $capabilities) }}
{{- $_ := set $context "allowPrivilegeEscalation" false }}
{{- with .Values.seLinuxOptions }}
{{- $_ := set $context "seLinuxOptions" (deepCopy .) }}
{{- end }}
{{- /* The runtime's profile allows no D-Bus call, and so none to systemd-resolved. But
  Ubuntu 24.04 gives a process with no profile no user namespace. */}}
{{- if and $hasSysAdmin .Values.hostResolvConf.manage (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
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

{{/* Not empty if the pod gets the init container. */}}
{{- define "dnsebpf.mountsBPFFS" -}}
{{- $choice := toString .Values.mountBPFFS }}
{{- if or (eq $choice "true") (and (eq $choice "auto") (include "dnsebpf.hasSysAdmin" .)) }}true{{ end }}
{{- end }}

{{/* It needs the volumes bpffs and host-proc. */}}
{{- define "dnsebpf.mountBPFFS" -}}
initContainers:
  # It does nothing where the node has a bpffs, and succeeds even if it cannot mount one.
  - name: mount-bpffs
    {{- include "dnsebpf.image" . | nindent 4 }}
    args: [hook, mount-bpffs, --volume=/host/bpf, --mount-namespace=/host/proc/1/ns/mnt]
    resources:
      {{- toYaml .Values.resources | nindent 6 }}
    securityContext:
      # The runtime's AppArmor profile denies mounts, and this lifts it in every version of Kubernetes.
      privileged: true
      readOnlyRootFilesystem: true
      runAsUser: 0
    volumeMounts:
      - name: bpffs
        mountPath: /host/bpf
        readOnly: true
      - name: host-proc
        mountPath: /host/proc
        readOnly: true
{{- end }}

{{- define "dnsebpf.hostEnv" -}}
- name: DNSEBPF_PIN_DIR
  value: /host/bpf/dnsebpf
{{- end }}

{{/* This and the next take whether the pod needs the host's resolv.conf. */}}
{{- define "dnsebpf.hostMounts" -}}
# Not at /sys/fs/bpf, where the runtime's AppArmor profile denies writes.
- name: bpffs
  mountPath: /host/bpf
- name: state
  mountPath: /var/lib/dnsebpf
- name: run
  mountPath: /run/dnsebpf
{{- if . }}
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
{{- if . }}
- name: host-etc
  hostPath: {path: /etc, type: Directory}
- name: host-run
  hostPath: {path: /run, type: Directory}
{{- end }}
{{- end }}

{{/* Takes the chart's context, the end of the object's name, and the hook's weight. */}}
{{- define "dnsebpf.uninstallMetadata" -}}
{{- $ := first . -}}
name: {{ $.Release.Name }}-{{ index . 1 }}
namespace: {{ $.Release.Namespace }}
{{- if not $.Values.uninstall.now }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
