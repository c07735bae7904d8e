# Only the leader exports these series. Each rule drops the pod's labels, so that an alert outlasts a change of leader.
groups:
  - name: cluster-autoscaler-templates
    rules:
      - alert: ClusterAutoscalerNodesWaiting
        expr: max without (instance, pod) (cluster_autoscaler_waiting_nodes_count{waiting_for!="registration"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Nodes have joined but cannot be used yet.
          description: >-
            Group {{ $labels.node_group }} has had nodes waiting for "{{ $labels.waiting_for }}" for 10 minutes.
            Unless the group is still growing, check the drivers and DaemonSets on its newest nodes.

      - alert: ClusterAutoscalerNodesDegraded
        expr: max without (instance, pod) (cluster_autoscaler_degraded_nodes_count) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Nodes have fewer devices than their group's template.
          description: >-
            Group {{ $labels.node_group }} has {{ $value }} node(s) with devices missing. Look for a failed GPU or driver.

      # Every group has the "registration" series, even at 0.
      - alert: ClusterAutoscalerTemplateMissing
        expr: >-
          max without (instance, pod, waiting_for) (cluster_autoscaler_waiting_nodes_count{waiting_for="registration"})
          unless max without (instance, pod, source) (cluster_autoscaler_node_template_info)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A node group has no template, so it cannot grow.
          description: >-
            Nothing says what a node of group {{ $labels.node_group }} would look like. Start one node, or add a template override.

      - alert: ClusterAutoscalerTemplateOld
        expr: max without (instance, pod) (cluster_autoscaler_node_template_age_seconds) > 30 * 24 * 3600
        for: 15m
        labels:
          severity: info
        annotations:
          summary: No node has confirmed a learnt template for 30 days.
          description: >-
            Group {{ $labels.node_group }} has been empty for {{ $value | humanizeDuration }}.
            If its image or drivers have changed since, its next node may differ from the template.

      - alert: ClusterAutoscalerTemplateProbesRepeat
        expr: sum without (instance, pod) (increase(cluster_autoscaler_node_template_probes_total[6h])) > 1.5
        labels:
          severity: info
        annotations:
          summary: Nodes keep being ordered to test a learnt template.
          description: >-
            Group {{ $labels.node_group }} keeps being probed for pods that its real nodes do not fit.
            Compare the pending pods with what the provider declares for the group.

      # A counter that first appears at 1 has no increase, hence the second half.
      - alert: ClusterAutoscalerBrokenPromise
        expr: >-
          sum without (instance, pod) (
            increase(cluster_autoscaler_broken_promises_total[30m]) > 0
            or (cluster_autoscaler_broken_promises_total > 0 unless last_over_time(cluster_autoscaler_broken_promises_total[1d] offset 30m))
          )
        labels:
          severity: warning
        annotations:
          summary: New nodes did not fit the pods they were ordered for.
          description: >-
            Group {{ $labels.node_group }} delivered nodes that differ from its template, and is backed off for those pods.
            The autoscaler's log names the difference.
