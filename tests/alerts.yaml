# For `promtool test rules`. All is well for two hours, and then each thing goes wrong.
rule_files: [../deploy/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'nodeboot_controller_leader{instance="a"}', values: 1+0x120 0+0x120}
      - {series: 'nodeboot_controller_leader{instance="b"}', values: 0+0x240}
      - {series: 'nodeboot_hosts{availability="Maintenance", silent="true"}', values: 1+0x240}
      - {series: 'nodeboot_hosts{availability="Active", silent="true"}', values: _x120 2+0x120}
      - {series: 'nodeboot_config_status{namespace="t", name="off", reason="Stopped"}', values: 1+0x240}
      - {series: 'nodeboot_config_status{namespace="t", name="db", reason="RollingOut"}', values: _x100 1+0x20}
      - {series: 'nodeboot_config_status{namespace="t", name="db", reason="InitFailed"}', values: _x120 1+0x120}
      - {series: 'nodeboot_config_backup_status{namespace="t", name="db", reason="Ready"}', values: 1+0x120}
      - {series: 'nodeboot_config_backup_status{namespace="t", name="db", reason="BackupFailed"}', values: _x120 1+0x120}
      - {series: 'nodeboot_host_restarts_total{namespace="t", name="db-0"}', values: 7+0x110 8+0x10 8+1x120}
      - {series: 'nodeboot_host_memory_capacity_bytes{instance="a"}', values: 100+0x240}
      - {series: 'nodeboot_host_memory_promised_bytes{instance="a"}', values: 80+0x120 95+0x120}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 119m, exp_samples: []}
      - expr: count by (alertname, namespace, name) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples:
          - {labels: '{alertname="NodebootHasNoLeader"}', value: 1}
          - {labels: '{alertname="NodebootHostSilent"}', value: 1}
          - {labels: '{alertname="NodebootConfigNotReady", namespace="t", name="db"}', value: 1}
          - {labels: '{alertname="NodebootBackupFailing", namespace="t", name="db"}', value: 1}
          - {labels: '{alertname="NodebootVmRestarting", namespace="t", name="db-0"}', value: 1}
          - {labels: '{alertname="NodebootHostsNearlyFull"}', value: 1}
