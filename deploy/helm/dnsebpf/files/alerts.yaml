groups:
  - name: dnsebpf
    rules:
      - alert: DnsebpfDown
        expr: up{job="dnsebpf"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: dnsebpf is down on {{ $labels.instance }}
          description: Its pods' queries go to cluster DNS, uncached. Read the pod's log.
      - alert: DnsebpfNotServing
        expr: dnsebpf_phase{phase="serving"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: dnsebpf gets no answer from cluster DNS on {{ $labels.instance }}
          description: Queries that it cannot answer take their ordinary path until it does. Run `dnsebpf status`.
      - alert: DnsebpfImpaired
        expr: dnsebpf_impaired == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "dnsebpf runs on {{ $labels.instance }} but cannot answer everything: {{ $labels.cause }}"
          description: Those queries go to cluster DNS, uncached. `dnsebpf status` gives the cause and the remedy.
      - alert: DnsebpfFailingQueries
        expr: |
          sum by (instance) (rate(coredns_dns_responses_total{job="dnsebpf", rcode="SERVFAIL"}[5m]))
            / sum by (instance) (rate(coredns_dns_responses_total{job="dnsebpf"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of DNS queries fail on {{ $labels.instance }}
          description: "`dnsebpf failures` shows which pods and names, and `dnsebpf status` which upstream."
      - alert: DnsebpfSlowQueries
        # Queries that time out are slow too, and have the alert above.
        expr: |
          1 - sum by (instance) (rate(coredns_dns_request_duration_seconds_bucket{job="dnsebpf", le="0.512"}[5m]))
            / sum by (instance) (rate(coredns_dns_request_duration_seconds_count{job="dnsebpf"}[5m])) > 0.05
          unless
          sum by (instance) (rate(coredns_dns_responses_total{job="dnsebpf", rcode="SERVFAIL"}[5m]))
            / sum by (instance) (rate(coredns_dns_responses_total{job="dnsebpf"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of DNS queries take more than half a second on {{ $labels.instance }}
          description: "`dnsebpf failures` shows which pods and names, and `dnsebpf status` which upstream."
      - alert: DnsebpfSlowUpstream
        # Hits hide a slow upstream from the alert above. One alert covers all the nodes that use it.
        expr: |
          1 - sum by (to) (rate(coredns_proxy_request_duration_seconds_bucket{job="dnsebpf", le="0.512"}[5m]))
            / sum by (to) (rate(coredns_proxy_request_duration_seconds_count{job="dnsebpf"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The upstream {{ $labels.to }} takes more than half a second over 5% of its replies
          description: Cache misses wait for it. Check its load, and its own upstreams.
      - alert: DnsebpfUpstreamDown
        expr: dnsebpf_upstream_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the upstream {{ $labels.to }}"
          description: Queries go to the other upstreams meanwhile, if there are any.
      - alert: DnsebpfForwardingLoop
        expr: dnsebpf_forward_loops > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An upstream of {{ $labels.instance }} sends queries back to it
          description: That upstream is skipped. The log names it.
      - alert: DnsebpfRefusingQueries
        expr: rate(dnsebpf_refused_queries_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A client on {{ $labels.instance }} has too many queries waiting
          description: Its excess is refused. `dnsebpf status` names the pod.
      - alert: DnsebpfConfigError
        expr: count by (source) (dnsebpf_config_source_error == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is set aside on {{ $value }} nodes"
          description: It is broken, or does not answer for the cluster's zone. Its last good version applies. `dnsebpf status` shows the error.
      - alert: DnsebpfApiUnreachable
        expr: count(sum by (instance) (dnsebpf_kube_watches_failing) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: dnsebpf cannot watch the Kubernetes API on {{ $value }} nodes
          description: It serves its saved configuration, and leaves new pods to the CNI.
      - alert: DnsebpfApiObjectsOverLimit
        expr: count by (resource) (dnsebpf_kube_watches_over_limit > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: dnsebpf has no room for some {{ $labels.resource }} on {{ $value }} nodes
          description: "`dnsebpf status` names the namespaces that are left out, and what that means for them."
      - alert: DnsebpfServesNoPod
        expr: |
          sum by (instance) (dnsebpf_pods{verdict="left", reason!~"not_selected|opted_out"}) > 0
            unless sum by (instance) (dnsebpf_pods{verdict!="left", reason!="cluster_dns"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: dnsebpf serves none of the {{ $value }} pods on {{ $labels.instance }}
          description: Their queries go to cluster DNS, uncached. `dnsebpf status` gives the reason for each.
