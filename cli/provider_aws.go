//go:build aws || !(clusterapi || coreweave || externalgrpc || kwok || verdacloud)

package cli

import "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws"

func init() { providers[aws.Name] = aws.New }
