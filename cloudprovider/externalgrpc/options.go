package externalgrpc

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func (g *group) Options(ctx context.Context, defaults config.Group) (config.Group, error) {
	return g.provider.options.Get(ctx, g.GetId(), func() (options config.Group, err error) {
		request := &pb.NodeGroupAutoscalingOptionsRequest{Id: g.GetId(), Defaults: encodeOptions(defaults)}
		reply, err := g.provider.server.NodeGroupGetOptions(ctx, request)
		if err == nil || isUnimplemented(err) {
			options, err = overlayOptions(defaults, reply.GetNodeGroupAutoscalingOptions())
		}
		g.provider.Warn(ctx, "The group keeps any options that it had", g.GetId(), err)
		return options, err
	})
}

func encodeOptions(options config.Group) *pb.NodeGroupAutoscalingOptions {
	return &pb.NodeGroupAutoscalingOptions{
		ScaleDownUtilizationThreshold:    options.UtilizationThreshold,
		ScaleDownGpuUtilizationThreshold: options.GPUUtilizationThreshold,
		ZeroOrMaxNodeScaling:             options.ZeroOrMax,
		IgnoreDaemonSetsUtilization:      options.IgnoreDaemonSets,
		ScaleDownUnneededDuration:        durationpb.New(options.UnneededTime),
		ScaleDownUnreadyDuration:         durationpb.New(options.UnreadyTime),
		MaxNodeProvisionDuration:         durationpb.New(options.ProvisionTime),
		ScaleDownUnneededTime:            &pb.LegacyDuration{Nanoseconds: int64(options.UnneededTime)},
		ScaleDownUnreadyTime:             &pb.LegacyDuration{Nanoseconds: int64(options.UnreadyTime)},
		MaxNodeProvisionTime:             &pb.LegacyDuration{Nanoseconds: int64(options.ProvisionTime)},
	}
}

// overlayOptions leaves the options that the wire has no field for at their defaults.
func overlayOptions(defaults config.Group, reply *pb.NodeGroupAutoscalingOptions) (config.Group, error) {
	if reply == nil {
		return defaults, nil
	}
	o := defaults
	o.UtilizationThreshold = reply.GetScaleDownUtilizationThreshold()
	o.GPUUtilizationThreshold = reply.GetScaleDownGpuUtilizationThreshold()
	o.ZeroOrMax = reply.GetZeroOrMaxNodeScaling()
	o.IgnoreDaemonSets = reply.GetIgnoreDaemonSetsUtilization()
	o.UnneededTime = decodeDuration(o.UnneededTime, reply.GetScaleDownUnneededDuration(), reply.GetScaleDownUnneededTime())
	o.UnreadyTime = decodeDuration(o.UnreadyTime, reply.GetScaleDownUnreadyDuration(), reply.GetScaleDownUnreadyTime())
	o.ProvisionTime = decodeDuration(o.ProvisionTime, reply.GetMaxNodeProvisionDuration(), reply.GetMaxNodeProvisionTime())
	// A NaN fails the comparison too.
	if min(o.UtilizationThreshold, o.GPUUtilizationThreshold) >= 0 && min(o.UnneededTime, o.UnreadyTime, o.ProvisionTime) >= 0 {
		return o, nil
	}
	return defaults, fmt.Errorf("NodeGroupGetOptions: a value is negative or no number in {%v}", reply)
}

// decodeDuration prefers the successor, unless it is our own value: an old server may have edited the
// legacy field of our message, and echoed the field that it does not know.
func decodeDuration(sent time.Duration, successor *durationpb.Duration, legacy *pb.LegacyDuration) time.Duration {
	switch {
	case successor != nil && successor.AsDuration() != sent:
		return successor.AsDuration()
	case legacy != nil:
		return time.Duration(legacy.GetNanoseconds())
	}
	return sent
}
