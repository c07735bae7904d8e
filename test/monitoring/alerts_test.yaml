# Run with: promtool test rules test/monitoring/alerts_test.yaml
rule_files: [../../charts/cluster-autoscaler/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: gauges alert for the faulty group alone, across a change of leader
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_waiting_nodes_count{pod="a", node_group="bad", waiting_for="devices"}', values: 2x14 stale}
      - {series: 'cluster_autoscaler_waiting_nodes_count{pod="b", node_group="bad", waiting_for="devices"}', values: _x15 2x10}
      - {series: 'cluster_autoscaler_waiting_nodes_count{pod="b", node_group="good", waiting_for="devices"}', values: _x15 2x10}
      - {series: 'cluster_autoscaler_waiting_nodes_count{node_group="good", waiting_for="registration"}', values: 3x25}
      - {series: 'cluster_autoscaler_waiting_nodes_count{node_group="bad", waiting_for="registration"}', values: 0x25}
      - {series: 'cluster_autoscaler_node_template_info{node_group="good", source="provider"}', values: 1x25}
      - {series: 'cluster_autoscaler_degraded_nodes_count{node_group="good"}', values: 0x25}
      - {series: 'cluster_autoscaler_degraded_nodes_count{node_group="bad"}', values: 1x25}
      - {series: 'cluster_autoscaler_node_template_age_seconds{node_group="good"}', values: 86400x25}
      - {series: 'cluster_autoscaler_node_template_age_seconds{node_group="bad"}', values: 3000000x25}
    promql_expr_test:
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerNodesWaiting", node_group="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerNodesDegraded", node_group="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerTemplateMissing", node_group="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerTemplateOld", node_group="bad"}', value: 1}

  - name: counters alert on what is new, even when the series starts at 1
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_broken_promises_total{node_group="first"}', values: _x170 1x20}
      - {series: 'cluster_autoscaler_broken_promises_total{node_group="again"}', values: 1x170 2x20}
      - {series: 'cluster_autoscaler_broken_promises_total{node_group="past"}', values: 1x190}
      - {series: 'cluster_autoscaler_broken_promises_total{node_group="unscraped"}', values: 1x100 _x70 1x20}
      - {series: 'cluster_autoscaler_node_template_probes_total{node_group="once"}', values: 0x60 1x130}
      - {series: 'cluster_autoscaler_node_template_probes_total{node_group="hourly"}', values: 1x60 2x60 3x70}
    promql_expr_test:
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerBrokenPromise", node_group="first"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerBrokenPromise", node_group="again"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerTemplateProbesRepeat", node_group="hourly"}', value: 1}
