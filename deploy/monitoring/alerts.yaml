# Prometheus rules. The chart installs them with prometheusRule.enabled.
groups:
  - name: nodeboot
    rules:
      - alert: NodebootHasNoLeader
        expr: absent(nodeboot_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No controller leads. VMs run on and follow no change.}
      - alert: NodebootHostSilent
        expr: sum(nodeboot_hosts{silent="true", availability!="Maintenance"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Silent hosts: {{ $value }}. See `kubectl get nodehosts`."}
      - alert: NodebootConfigNotReady
        expr: max by (namespace, name) (nodeboot_config_status{reason!~"Ready|Stopped|Maintenance"})
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "NodeConfig {{ $labels.namespace }}/{{ $labels.name }} is not Ready. Its status says why."}
      - alert: NodebootBackupFailing
        expr: max by (namespace, name) (nodeboot_config_backup_status{reason!="Ready"})
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "A backup of {{ $labels.namespace }}/{{ $labels.name }} has failed or is overdue."}
      - alert: NodebootVmRestarting
        expr: sum by (namespace, name) (increase(nodeboot_host_restarts_total[30m])) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.namespace }}/{{ $labels.name }} keeps going down. See its console's log."}
      - alert: NodebootHostsNearlyFull
        expr: sum(nodeboot_host_memory_promised_bytes) / sum(nodeboot_host_memory_capacity_bytes) > 0.9
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Over nine tenths of the hosts' memory is given to VMs. A drain may not fit.}
