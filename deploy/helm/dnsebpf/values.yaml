image:
  # A release's chart names its registry here. The source's names what `cargo xtask image` writes.
  repository: localhost/dnsebpf
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With `observe`, every query takes its ordinary path, and `dnsebpf preview` shows what serving would change.
mode: serve
# Link-local addresses to serve, beside the cluster DNS Service's. Empty means 169.254.20.10.
localIPs: []
# The cluster DNS Service, as NAMESPACE/NAME.
dnsService: kube-system/kube-dns
# Empty means cluster.local, unless `corefile` shows another as the pod starts.
clusterDomain: ""
# Where names outside the cluster go when there is no Corefile: `cluster` or `host`.
upstream: cluster
# Zones to ask upstreams about over TCP. "." is every name that has no other server block: by
# default, those outside the cluster's zone, in-addr.arpa and ip6.arpa.
forceTCP: []
# Replaces the default configuration. It is stored in the ConfigMap kube-system/dnsebpf.
corefile: ""
# Namespaces beside kube-system whose labelled ConfigMaps are imported.
importNamespaces: []
# The label selector of the ConfigMaps to import. Empty means `dnsebpf/import`.
importSelector: ""
# Serve only the pods that match, as for a canary. Both are written as for `kubectl --selector`,
# and empty means all. The label dnsebpf/cache=false on a Pod or Namespace always opts it out.
namespaceSelector: ""
podSelector: ""
# `respect` serves a pod only if the CNI's policies would let it ask DNS. `ignore` serves every pod.
networkPolicy: respect
# Whether a socket load balancer sends queries straight to cluster DNS's pods: `auto`, "on" or "off".
socketBalancer: auto
# Fetch the next names of a pod's search list before it asks them.
readAhead: true
# Where /metrics is served on each node. A Corefile names its own port: keep the two the same.
metricsPort: 9253
log:
  format: text
  level: info
# Further flags of `dnsebpf run`, and what they need. Public tls:// and https:// upstreams need no mount.
# Mount a private CA or a client certificate without subPath, so that its renewal is followed.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

hostQueries:
  # Cache what host processes and hostNetwork pods ask the ClusterIP. This hooks the node's uplinks.
  enabled: true
  # The node's version 2 cgroup, which is mounted read-only. Without it, unconnected sockets such as
  # musl's are not cached. On nodes with both versions it is /sys/fs/cgroup/unified.
  cgroup: /sys/fs/cgroup

hostResolvConf:
  # List the cache first in each node's /etc/resolv.conf, or register it with systemd-resolved.
  # This mounts the node's /etc, writable, and lifts the pod's AppArmor profile.
  manage: false
  # Add the cluster's search domains to it too.
  searchDomains: false
  # The file that kubelet's resolvConf names. Without systemd-resolved, /etc/resolv.conf is edited
  # only if that is another one, or pods would keep the cache's address after an uninstall.
  kubeletResolvConf: ""

rbac:
  # Read every Service, EndpointSlice and Namespace, as the `kubernetes` directive must.
  kubernetesDirective: false
  # Kinds of network policy that dnsebpf does not know, as PLURAL.GROUP. Every pod is left to the
  # CNI while it may not list one, and `dnsebpf status` names it.
  otherPolicyKinds: []

# How the daemon may create its private network namespace. `dnsebpf doctor` tries both.
#   sysAdmin:      NET_ADMIN, SYS_ADMIN, NET_BIND_SERVICE and SYS_RESOURCE, under the runtime's
#                  seccomp profile.
#   userNamespace: NET_ADMIN, BPF and PERFMON, with no seccomp profile. The node must allow user
#                  namespaces, which Bottlerocket and Talos do not.
privileges: sysAdmin
# Mount a bpffs at /sys/fs/bpf on nodes that have none, as in kind, so that hooks and the cache
# outlive the pod. This adds a privileged init container, so `auto` does it only if the daemon has SYS_ADMIN.
mountBPFFS: auto
# Every pod needs the same label, to open its predecessor's maps and state. Nodes without SELinux
# ignore it, and null leaves it to the runtime.
seLinuxOptions:
  type: spc_t
  level: s0
# Merged over the daemon's and the clean-up's security context.
securityContext: {}

resources:
  requests:
    cpu: 25m
    memory: 25Mi
  limits:
    memory: 100Mi
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
# How many nodes are updated at once. On each, the new pod is ready before the old one stops.
maxSurge: 10%

podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
vpa:
  enabled: false
  updateMode: Initial

# For `helm template --show-only`, to run this image in node-cache's own DaemonSet.
nodeCache:
  # The service account to which templates/node-cache-rbac.yaml grants the daemon's rights.
  serviceAccount: ""
  # The container that templates/node-cache-patch.yaml changes. A patch cannot be installed.
  container: ""

uninstall:
  # Clean every Linux node when the release is deleted, even one that it no longer selects.
  hook: true
  # How long the hook waits for the nodes.
  timeoutSeconds: 240
  # Run the clean-up in place of the daemon, for tools that do not run Helm's hooks.
  now: false
  # Also clean the nodes whose last daemon was another release's. The clean-up then mounts the
  # node's /etc, writable, in case that release managed resolv.conf.
  anyRelease: false
