# Only the leader exports these series. Each rule drops the pod's labels, so that an alert outlasts a change of leader.
groups:
  - name: cluster-autoscaler-scaling
    rules:
      # It looks back a day, since a process that is gone exports nothing. Labels of that process's pod or node must not count.
      - alert: ClusterAutoscalerLoopStalled
        expr: >-
          time() - max by (cluster, namespace, job) (max_over_time(cluster_autoscaler_last_activity{activity="mainSuccessful"}[1d])) > 600
          or max(absent_over_time(cluster_autoscaler_last_activity{activity="mainSuccessful"}[1d]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No loop has succeeded for 15 minutes, or the autoscaler is not scraped.
          description: >-
            No node is added or removed. Check that a pod runs and holds the lease, and read its log, also with
            `kubectl logs --previous`. The log names a missing permission, and any error of the cloud or the API server.

      - alert: ClusterAutoscalerLoopFailing
        expr: sum without (instance, pod) (increase(cluster_autoscaler_errors_total[10m])) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Loops have kept failing for 10 minutes.
          description: >-
            Loops end in {{ $labels.type }}, so scaling is late. Search the log for "The loop failed". For cloudProviderError, check the
            cloud's credentials and rate limits. For apiCallError, check the API server and any webhook on nodes.

      - alert: ClusterAutoscalerHalted
        expr: max without (instance, pod) (cluster_autoscaler_cluster_safe_to_autoscale) == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Too few nodes are ready, and nothing has been scaled for 15 minutes.
          description: >-
            Find the unready nodes with `explain nodes`, and mend or delete them. If that many are normal in this cluster, raise
            --ok-total-unready-count or --max-total-unready-percentage.

      # A failure by time-out and the back-off after it take up to 45 minutes.
      - alert: ClusterAutoscalerScaleUpsFailing
        expr: sum without (instance, pod) (increase(cluster_autoscaler_node_group_failed_scale_ups_total[90m])) > 1.5
        labels:
          severity: warning
        annotations:
          summary: A group has failed to grow at least twice in 90 minutes.
          description: >-
            `explain decisions` has the cloud's errors for group {{ $labels.node_group }}. Raise the quota that they name, or add a group
            of another zone or type. After a time-out, find out why new machines do not join the cluster.

      # One removal is given up whenever a pod lands on the node in time.
      - alert: ClusterAutoscalerRemovalsFailing
        expr: sum without (instance, pod) (increase(cluster_autoscaler_node_group_failed_removals_total[90m])) > 2.5
        labels:
          severity: warning
        annotations:
          summary: At least three removals of a group's nodes were given up in 90 minutes.
          description: >-
            Group {{ $labels.node_group }} pays for nodes that it does not need. Their ScaleDownFailed events name the cause: a pod that
            could not be evicted, or a deletion that the cloud refused. Check that pod's budget, or the cloud's permissions and locks.

      # The range bridges the loop between one back-off and the next.
      - alert: ClusterAutoscalerGroupBackedOff
        expr: max without (instance, pod) (max_over_time(cluster_autoscaler_node_group_backed_off[2m])) == 1
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: A group has been backed off for 20 minutes.
          description: >-
            Pods that fit only group {{ $labels.node_group }} wait. `explain group` gives the cloud's error. Mend its cause, or let those
            pods run in another group. The autoscaler tries again by itself.

      - alert: ClusterAutoscalerPodsWaiting
        expr: max without (instance, pod) (cluster_autoscaler_longest_pod_wait_seconds) > 30 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A pod has been unschedulable for 35 minutes.
          description: >-
            `explain reasons` sorts the pending pods by cause, and `explain pod` gives each group's verdict. Raise the maximum or limit
            that it names, or correct a request or selector that no group can meet.

      - alert: ClusterAutoscalerGangsWaiting
        expr: max without (instance, pod) (cluster_autoscaler_longest_gang_wait_seconds) > 60 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A gang has waited for more than an hour.
          description: >-
            `explain gangs` says what it lacks. If it is Refused, raise the maximum or limit that is named, or make the gang smaller.
            If it has had room and was not bound, check its scheduler and queue.

      # What the operator has chosen to keep is left out, and so are the spare GPUs of nodes that are mostly in use.
      - alert: ClusterAutoscalerGPUsIdle
        expr: >-
          sum without (cause) (max without (instance, pod) (
            cluster_autoscaler_idle_gpus_count{cause!~"at_minimum|held_for_buffer|scale_down_disabled|above_threshold"}
          )) >= 1 > 0.25 * max without (instance, pod) (cluster_autoscaler_paid_gpus_count)
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Over a quarter of a group's GPUs have been idle for an hour.
          description: >-
            Group {{ $labels.node_group }} pays for {{ $value | humanize }} GPU(s) that no pod requests. `explain cost` lists the dearest
            idle nodes, each with what keeps it and how to release it.

      - alert: ClusterAutoscalerRepairBreakerOpen
        expr: max without (instance, pod) (cluster_autoscaler_node_repair_breaker_open) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: So many nodes have a fault that none is repaired.
          description: >-
            No repair starts in group {{ $labels.node_group }}. `explain replacements` lists the signals. Look for a new driver, image or
            health agent and roll it back. The breaker closes by itself.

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
          summary: No node has confirmed a learned template for 30 days.
          description: >-
            Group {{ $labels.node_group }} has been empty for {{ $value | humanizeDuration }}.
            If its image or drivers have changed since, its next node may differ from the template.

      - alert: ClusterAutoscalerTemplateProbesRepeat
        expr: sum without (instance, pod) (increase(cluster_autoscaler_node_template_probes_total[6h])) > 1.5
        labels:
          severity: info
        annotations:
          summary: Nodes keep being ordered to test a learned template.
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
