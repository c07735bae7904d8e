image:
  # A placeholder, since no public registry has the image. Build and push it as docs/install.md shows.
  repository: registry.invalid/cluster-autoscaler
  # Defaults to the chart's appVersion.
  tag: ""
  # As sha256:..., which "make image" prints. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Show what would be done, and change nothing. The roles then lose the verbs create, update, patch and delete.
dryRun: false

# aws, azure, clusterapi, coreweave, externalgrpc, gce, hetzner, kwok, oci or verdacloud. The examples folder has values for each.
# Empty means aws.
cloudProvider: ""
# A provider configuration that you mount yourself. It replaces verdacloud.configSecret and the externalgrpc values.
# It is ignored on gce.
cloudConfigPath: ""
autoDiscovery:
  # Passed as --cluster-name. On aws and azure it turns on discovery by tags, and on clusterapi it selects that cluster's groups.
  clusterName: ""
  # aws: the tags that a group must have, each as key or key=value. They are Helm templates.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
  # clusterapi: the groups' namespace. The permissions on Cluster API's resources are then limited to it.
  namespace: ""
  # clusterapi: the labels that a group must have, as in [{tier: gpu}].
  labels: []

# The node groups of aws, azure, gce, oci, hetzner or verdacloud, each with name, minSize and maxSize.
# Verda's also have instanceType and an optional hostnamePrefix. Hetzner's have instanceType and region.
# The other providers find their groups themselves.
autoscalingGroups: []
# gce: the groups to discover, each with minSize, maxSize and, as name, the start of their names.
autoscalingGroupsnamePrefix: []

awsRegion: ""
# aws: a Secret with the keys AwsAccessKeyId and AwsSecretAccessKey. Leave it empty to use an IAM role.
# azure: a Secret that replaces the azure values of the same names. Its keys are SubscriptionID and ResourceGroup, with
# UserAssignedIdentityID for a managed identity, or TenantID, ClientID and ClientSecret for a service principal.
secretKeyRefNameOverride: ""

azureSubscriptionID: ""
azureResourceGroup: ""
azureVMType: vmss
azureUseWorkloadIdentityExtension: false
azureUseManagedIdentityExtension: false
azureUserAssignedIdentityID: ""
azureTenantID: ""
azureClientID: ""
azureEnableForceDelete: false

# How the workload cluster and the management cluster are reached, in that order: incluster-incluster,
# incluster-kubeconfig, kubeconfig-incluster or kubeconfig-kubeconfig. With single-kubeconfig, one file serves for both.
clusterAPIMode: incluster-incluster
# A Secret whose keys become the files in the folder of clusterAPIWorkloadKubeconfigPath.
clusterAPIKubeconfigSecret: ""
clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
# The management cluster's kubeconfig.
clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
# With kubeconfig-incluster, the workload cluster's namespace for the lease and the ConfigMaps. Empty means kube-system.
clusterAPIConfigMapsNamespace: ""

kwokConfigMapName: kwok-provider-config
# The text of the two ConfigMaps that docs/providers/kwok.md describes.
kwok:
  config: |
    apiVersion: v1alpha1
    readNodesFrom: configmap
    nodegroups: {fromNodeLabelKey: kwok-nodegroup}
    configmap: {name: kwok-provider-templates}
  # If empty, the ConfigMap that config names is yours to manage.
  templates: |
    apiVersion: v1
    kind: Node
    metadata:
      labels: {kwok-nodegroup: default, kubernetes.io/arch: amd64, kubernetes.io/os: linux}
    status:
      capacity: {cpu: 8, memory: 32Gi, ephemeral-storage: 100Gi, pods: 110}

verdacloud:
  # A Secret with the keys VERDA_CLIENT_ID and VERDA_CLIENT_SECRET.
  # It may also have MASTER_IP, MASTER_PORT, JOIN_TOKEN and JOIN_HASH_FULL, for the start-up script.
  credentialsSecret: ""
  # A Secret with the JSON configuration under configKey. It may be the same Secret.
  configSecret: ""
  configKey: config.json

externalgrpc:
  # The provider's host:port.
  address: ""
  # The deadline of each call.
  timeout: 5s
  # Raise it only for a server that is safe for concurrent calls.
  maxConcurrentCalls: 1
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS. Without it, calls are not encrypted.
  tlsSecret: ""

# Flags, without their dashes. A key is cut at its first "_", so startup-taint_1 and startup-taint_2 repeat a flag.
# The roles, the ConfigMaps and the port follow these and customArgs.
extraArgs:
  v: 1
# Whole arguments, which come last.
customArgs: []

# Template overrides by group name, each a map or YAML text. If empty, the ConfigMap is yours to manage.
templateOverrides: {}
# Patterns by priority, as a map or YAML text. It needs "priority" in extraArgs.expander.
expanderPriorities: {}
priorityConfigMapAnnotations: {}

rbac:
  create: true
  annotations: {}
  # false makes Roles only. It needs clusterAPIMode kubeconfig-incluster with autoDiscovery.namespace, or two remote clusters.
  clusterScoped: true
  # More rules for the ClusterRole or, without clusterScoped, for the Role in autoDiscovery.namespace.
  additionalRules: []
  serviceAccount:
    create: true
    name: ""
    annotations: {}
    automountServiceAccountToken: true

# Variables by name. The last two take {name, key}, which default to the Deployment's name and the variable's.
extraEnv: {}
extraEnvConfigMaps: {}
extraEnvSecrets: {}
# Names of objects whose keys all become variables.
envFromConfigMap: ""
envFromSecret: ""
extraVolumes: []
extraVolumeMounts: []
# Secrets to mount by volume name, each with mountPath, and optionally the Secret's name and items.
extraVolumeSecrets: {}
# More manifests, each a map or YAML text. They are Helm templates.
extraObjects: []

# true names the objects and selects the pod as upstream's chart does: RELEASE-aws-cluster-autoscaler, not RELEASE-cluster-autoscaler.
# If null, an upgrade keeps the names that it finds. Otherwise they are upstream's if cloudProvider is empty, or if the values are
# a copy of all of upstream's. "helm template" and Argo CD cannot see the cluster, so set it there.
upstreamNames: null
nameOverride: ""
fullnameOverride: ""
# Labels for every object.
additionalLabels: {}
deployment:
  annotations: {}
  # Replaces the selector, as the keys of this name do for the budget and the Service.
  selector: {}
# One replica leads, and the others stand by.
replicaCount: 1
revisionHistoryLimit: 10
updateStrategy: {}
podAnnotations: {}
podLabels: {}
initContainers: []
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst
dnsConfig: {}
# Memory grows with the number of pods and nodes, so there is no limit by default.
resources:
  requests:
    cpu: 100m
    memory: 300Mi
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# Timing of the probes of /health-check. null turns one off.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5

# minAvailable, if set, replaces maxUnavailable. null turns the budget off.
podDisruptionBudget:
  maxUnavailable: 1
  annotations: {}
  selector: {}

# A VerticalPodAutoscaler for the Deployment. It needs that project's CRD.
vpa:
  enabled: false
  updateMode: Auto
  recommender: default
  # The container's entry in resourcePolicy, without its name.
  containerPolicy: {}

service:
  create: true
  type: ClusterIP
  clusterIP: ""
  externalIPs: []
  loadBalancerIP: ""
  loadBalancerSourceRanges: []
  selector: {}
  servicePort: 8085
  portName: http
  annotations: {}
  labels: {}

# This and prometheusRule need the Prometheus Operator's CRDs. An empty namespace means the release's. null means "monitoring",
# unless the object is in the release's namespace already, or the cluster has no such namespace.
serviceMonitor:
  enabled: false
  namespace: null
  # Labels by which your Prometheus selects its ServiceMonitors.
  selector:
    release: prometheus-operator
  annotations: {}
  interval: 10s
  path: /metrics
  # Lists, which are Helm templates.
  relabelings: null
  metricRelabelings: null

prometheusRule:
  enabled: false
  namespace: null
  additionalLabels: {}
  interval: ""
  # Include the alerts of files/alerts.yaml.
  defaultRules: true
  # Rules of your own. Helm expands them if they quote a {{ or use its objects, such as .Release.
  rules: []

# A ConfigMap with files/dashboard.json, for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
