# Cases for promtool, which TestAlerts runs.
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
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing", node_group!=""})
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
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing", node_group!=""})
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerBrokenPromise", node_group="first"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerBrokenPromise", node_group="again"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerTemplateProbesRepeat", node_group="hourly"}', value: 1}

  - name: a loop that hangs or a process that is gone alerts, and a move to another node does not
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_last_activity{activity="mainSuccessful", job="well"}', values: 0+60x40}
      - {series: 'cluster_autoscaler_last_activity{activity="mainSuccessful", job="hung"}', values: 0+60x10 600x30}
      - {series: 'cluster_autoscaler_last_activity{activity="mainSuccessful", job="gone"}', values: 0+60x10 stale}
      - {series: 'cluster_autoscaler_last_activity{activity="mainSuccessful", job="moved", pod="a", node="x"}', values: 0+60x10 stale}
      - {series: 'cluster_autoscaler_last_activity{activity="mainSuccessful", job="moved", pod="b", node="y"}', values: _x12 720+60x28}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", alertname=~"ClusterAutoscalerLoopStalled"})
        eval_time: 22m
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", alertname=~"ClusterAutoscalerLoopStalled"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerLoopStalled", job="hung"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerLoopStalled", job="gone"}', value: 1}

  - name: an autoscaler that has never finished a loop alerts
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_last_activity{activity="main"}', values: 0+60x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", alertname=~"ClusterAutoscalerLoopStalled"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerLoopStalled"}', value: 1}

  - name: lasting trouble alerts, and passing trouble does not
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_errors_total{job="bad", type="cloudProviderError"}', values: 0+3x40}
      - {series: 'cluster_autoscaler_errors_total{job="good", type="cloudProviderError"}', values: 0x20 2x5 4x15}
      - {series: 'cluster_autoscaler_cluster_safe_to_autoscale{job="bad"}', values: 0x40}
      - {series: 'cluster_autoscaler_cluster_safe_to_autoscale{job="good"}', values: 1x20 0x10 1x10}
      - {series: 'cluster_autoscaler_longest_pod_wait_seconds{job="bad", pod="a"}', values: 0+60x33 stale}
      - {series: 'cluster_autoscaler_longest_pod_wait_seconds{job="bad", pod="b"}', values: _x34 2040+60x6}
      - {series: 'cluster_autoscaler_longest_pod_wait_seconds{job="good"}', values: 900x40}
      - {series: 'cluster_autoscaler_longest_gang_wait_seconds{job="bad"}', values: 3000+60x40}
      - {series: 'cluster_autoscaler_longest_gang_wait_seconds{job="good"}', values: 0+60x40}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", job!=""})
        eval_time: 37m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerLoopFailing", job="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerHalted", job="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerPodsWaiting", job="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerGangsWaiting", job="bad"}', value: 1}

  - name: failures alert when they repeat, also across a change of leader
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_node_group_failed_scale_ups_total{node_group="bad", pod="a"}', values: 0x50 1x20 stale}
      - {series: 'cluster_autoscaler_node_group_failed_scale_ups_total{node_group="bad", pod="b"}', values: _x72 0x20 1x30}
      - {series: 'cluster_autoscaler_node_group_failed_scale_ups_total{node_group="once"}', values: 0x100 1x20}
      - {series: 'cluster_autoscaler_node_group_failed_scale_ups_total{node_group="past"}', values: 0x5 7x115}
      - {series: 'cluster_autoscaler_node_group_failed_removals_total{node_group="bad"}', values: 0x60 1x15 2x15 3x30}
      - {series: 'cluster_autoscaler_node_group_failed_removals_total{node_group="twice"}', values: 0x60 1x15 2x45}
      - {series: 'cluster_autoscaler_node_group_backed_off{node_group="bad"}', values: 0x90 1x4 0 1x9 0 1x19}
      - {series: 'cluster_autoscaler_node_group_backed_off{node_group="once"}', values: 0x110 1x4 0x10}
    promql_expr_test:
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing", node_group!=""})
        eval_time: 115m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerScaleUpsFailing", node_group="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerRemovalsFailing", node_group="bad"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerGroupBackedOff", node_group="bad"}', value: 1}

  - name: idle GPUs alert unless they are few, brief or wanted
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="kept"}', values: 16x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="kept", cause="kept_by_pod"}', values: 4x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="kept", cause="degraded"}', values: 1x70}
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="cycling"}', values: 8x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="cycling", cause="waiting_for_timer"}', values: 8x30 0x40}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="cycling", cause="being_removed"}', values: _x31 8x40}
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="few"}', values: 64x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="few", cause="kept_by_pod"}', values: 8x70}
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="slice"}', values: 1x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="slice", cause="kept_by_pod"}', values: 0.5x70}
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="brief"}', values: 8x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="brief", cause="starting"}', values: 8x20 0x50}
      - {series: 'cluster_autoscaler_paid_gpus_count{node_group="wanted"}', values: 16x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="wanted", cause="at_minimum"}', values: 8x70}
      - {series: 'cluster_autoscaler_idle_gpus_count{node_group="wanted", cause="held_for_buffer"}', values: 8x70}
    promql_expr_test:
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing", node_group!=""})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerGPUsIdle", node_group="kept"}', value: 1}
          - {labels: '{alertname="ClusterAutoscalerGPUsIdle", node_group="cycling"}', value: 1}

  - name: a repair breaker alerts unless it closes again at once
    interval: 1m
    input_series:
      - {series: 'cluster_autoscaler_node_repair_breaker_open{node_group="open"}', values: 0x10 1x10}
      - {series: 'cluster_autoscaler_node_repair_breaker_open{node_group="brief"}', values: 0x17 1x3}
      - {series: 'cluster_autoscaler_node_repair_breaker_open{node_group="closed"}', values: 1x10 0x10}
    promql_expr_test:
      - expr: count by (alertname, node_group) (ALERTS{alertstate="firing", node_group!=""})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ClusterAutoscalerRepairBreakerOpen", node_group="open"}', value: 1}
