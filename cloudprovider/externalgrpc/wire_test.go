package externalgrpc

import (
	"errors"
	"math"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// The tests in this file spell out field numbers, so that a mistake in the schema cannot cancel itself out.

func field(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

func integer(number protowire.Number, value int64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value)))
}

func double(number protowire.Number, value float64) string {
	return string(protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), math.Float64bits(value)))
}

func seconds(number protowire.Number, n int64) string { return field(number, integer(1, n)) }

// embedded is a field that holds a Kubernetes type, encoded by Kubernetes' own code.
func embedded(number protowire.Number, object interface{ Marshal() ([]byte, error) }) string {
	data, err := object.Marshal()
	if err != nil {
		panic(err)
	}
	return field(number, string(data))
}

func legacy(number protowire.Number, d time.Duration) string {
	return embedded(number, &metav1.Duration{Duration: d})
}

func raw(content string) hook {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown([]byte(content))
	return reply(message)
}

func (w *world) wantSent(method, want string) {
	w.Helper()
	requests := w.received(method)
	got, err := proto.Marshal(requests[len(requests)-1])
	w.Must(err)
	w.Equal(method, string(got), want)
}

var defaults = config.Group{
	UtilizationThreshold: 0.5, GPUUtilizationThreshold: 0.25, IgnoreDaemonSets: true, ZeroOrMax: true,
	UnneededTime: time.Minute, UnreadyTime: 2 * time.Minute, ProvisionTime: 3 * time.Minute,
	StartupTime: 4 * time.Minute, KeepPartial: true,
}

func TestRequests(t *testing.T) {
	simulate(t, "writes", func(w *world) {
		w.Equal("service", pb.CloudProvider_ServiceDesc.ServiceName, "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider")
		w.refresh()
		w.Must(w.group().IncreaseSize(w.Ctx, 3))
		w.wantSent("NodeGroupIncreaseSize", integer(1, 3)+field(2, "a"))
		w.Must(w.group().DecreaseTargetSize(w.Ctx, -2))
		w.wantSent("NodeGroupDecreaseTargetSize", integer(1, -2)+field(2, "a"))
		w.Must(w.Store.Delete(w.pools["a"].nodes[0]))
		w.refresh()
		w.Must(w.group().DeleteNodes(w.Ctx, []*corev1.Node{cloudprovider.Instance{ID: "fake://node-1"}.Node()}))
		placeholder := field(1, "fake://node-1") + field(2, "fake://node-1") +
			field(4, field(1, "k8s.io/cluster-autoscaler/fake-node-reason")+field(2, "unregistered"))
		w.wantSent("NodeGroupDeleteNodes", field(1, placeholder)+field(2, "a"))
	})
	simulate(t, "prices are asked for in both forms", func(w *world) {
		w.on("", raw(double(1, 2.5)))
		pricer, from, to := w.provider.(cloudprovider.Pricer), time.Unix(100, 0), time.Unix(200, 0)
		price, err := pricer.NodePrice(w.Ctx, w.Settle("a")[0], from, to)
		w.Must(err)
		w.Equal("node price", price, 2.5)
		node := field(1, "fake://node-1") + field(2, "node-1") + field(3, field(1, "pool")+field(2, "a"))
		w.wantSent("PricingNodePrice", field(1, node)+seconds(2, 100)+seconds(3, 200)+seconds(4, 100)+seconds(5, 200))

		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "train"}}
		price, err = pricer.PodPrice(w.Ctx, pod, from, to)
		w.Must(err)
		w.Equal("pod price", price, 2.5)
		w.wantSent("PricingPodPrice", embedded(1, pod)+seconds(2, 100)+seconds(3, 200)+embedded(4, pod)+seconds(5, 100)+seconds(6, 200))
	})
	simulate(t, "defaults are sent in both forms", func(w *world) {
		_, err := w.refresh().Options(w.Ctx, defaults)
		w.Must(err)
		w.wantSent("NodeGroupGetOptions", field(1, "a")+field(2, double(1, 0.5)+double(2, 0.25)+
			legacy(3, time.Minute)+legacy(4, 2*time.Minute)+legacy(5, 3*time.Minute)+
			integer(6, 1)+integer(7, 1)+seconds(8, 60)+seconds(9, 120)+seconds(10, 180)))
	})
}

func TestTemplateInEitherField(t *testing.T) {
	named := func(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	for name, c := range map[string]struct {
		hook hook
		want string
	}{
		"legacy":        {raw(embedded(1, named("old"))), "old"},
		"successor":     {raw(embedded(2, named("new"))), "new"},
		"both":          {raw(embedded(1, named("old")) + embedded(2, named("new"))), "new"},
		"neither":       {raw(""), ""},
		"unimplemented": {refuse(codes.Unimplemented), ""},
	} {
		simulate(t, name, func(w *world) {
			w.on("NodeGroupTemplateNodeInfo", c.hook)
			w.refresh()
			for range 2 {
				if template, err := w.group().TemplateNodeInfo(w.Ctx); c.want == "" {
					w.Equal("no template", errors.Is(err, cloudprovider.ErrNoTemplate), true)
				} else {
					w.Must(err)
					w.Equal("template", template.Node.Name, c.want)
				}
			}
			w.wantCalls("NodeGroupTemplateNodeInfo", 1)
		})
	}
	simulate(t, "JSON", func(w *world) {
		w.on("NodeGroupTemplateNodeInfo", raw(field(2, `{"kind":"Node"}`)))
		w.refresh()
		_, err := w.group().TemplateNodeInfo(w.Ctx)
		w.WantError(err, "no Node in bare protobuf")
	})
}

func TestOptionsAreLaidOverTheDefaults(t *testing.T) {
	for name, c := range map[string]struct {
		durations                    string
		unneeded, unready, provision time.Duration
	}{
		"absent":             {"", 60, 120, 180},
		"successor":          {seconds(8, 1) + seconds(9, 2) + seconds(10, 3), 1, 2, 3},
		"legacy":             {legacy(3, time.Second) + legacy(4, 2*time.Second) + legacy(5, 3*time.Second), 1, 2, 3},
		"oldest":             {legacy(3, time.Second) + legacy(4, 2*time.Second), 1, 2, 180},
		"explicit zero":      {field(8, "") + legacy(4, 0), 0, 0, 180},
		"old server's echo":  {legacy(3, time.Second) + seconds(8, 60), 1, 120, 180},
		"new server's echo":  {legacy(3, time.Minute) + seconds(8, 1), 1, 120, 180},
		"successor outranks": {legacy(3, time.Second) + seconds(8, 2), 2, 120, 180},
	} {
		simulate(t, name, func(w *world) {
			w.on("NodeGroupGetOptions", raw(field(1, double(1, 0.75)+integer(7, 1)+c.durations)))
			got, err := w.refresh().Options(w.Ctx, defaults)
			w.Must(err)
			w.Equal("options", got, config.Group{
				UtilizationThreshold: 0.75, IgnoreDaemonSets: true, StartupTime: defaults.StartupTime, KeepPartial: true,
				UnneededTime: c.unneeded * time.Second, UnreadyTime: c.unready * time.Second, ProvisionTime: c.provision * time.Second,
			})
		})
	}
}

func TestOptionErrors(t *testing.T) {
	for name, h := range map[string]hook{
		"no options": raw(""), "Unimplemented": refuse(codes.Unimplemented),
		"upstream's wrapper": fail("GetOptions not implemented"), "an early wrapper": fail("Not implemented"),
	} {
		simulate(t, name, func(w *world) {
			w.on("NodeGroupGetOptions", h)
			got, err := w.refresh().Options(w.Ctx, defaults)
			w.Must(err)
			w.Equal("options", got, defaults)
		})
	}
	for name, h := range map[string]hook{
		"time-out": hang, "Unavailable": refuse(codes.Unavailable), "plain error": fail("the cloud is busy"),
		"negative": raw(field(1, seconds(8, -1))), "NaN": raw(field(1, double(2, math.NaN()))),
	} {
		simulate(t, name, func(w *world) {
			w.on("NodeGroupGetOptions", h)
			_, err := w.refresh().Options(w.Ctx, defaults)
			w.WantError(err, "NodeGroupGetOptions")

			w.on("NodeGroupGetOptions", raw(field(1, seconds(8, 7))))
			_, err = w.refresh().Options(w.Ctx, defaults)
			w.Must(err)
			w.on("NodeGroupGetOptions", h)
			got, err := w.refresh().Options(w.Ctx, defaults)
			w.Must(err)
			w.Equal("the last good answer", got.UnneededTime, 7*time.Second)
		})
	}
}

func TestPriceCallSendsOnlyWhatAPodRequests(t *testing.T) {
	simulate(t, "secrets", func(w *world) {
		const secret = "hunter2"
		requests := corev1.ResourceRequirements{Requests: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("2")}}
		container := corev1.Container{Name: "main", Resources: requests, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}
		want := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "train", Labels: map[string]string{"app": "train"}},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{container}, InitContainers: []corev1.Container{container},
				Resources: &requests, Overhead: requests.Requests, NodeSelector: map[string]string{"pool": "a"},
			},
		}
		container.Env = []corev1.EnvVar{{Name: "TOKEN", Value: secret}}
		container.Args = []string{secret}
		pod := want.DeepCopy()
		pod.Spec.Containers[0] = container
		pod.Spec.InitContainers[0] = container
		pod.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: secret}
		pod.Status.Message = secret

		w.on("PricingPodPrice", raw(double(1, 1)))
		_, err := w.provider.(cloudprovider.Pricer).PodPrice(w.Ctx, pod, time.Unix(1, 0), time.Unix(2, 0))
		w.Must(err)
		w.wantSent("PricingPodPrice", embedded(1, want)+seconds(2, 1)+seconds(3, 2)+embedded(4, want)+seconds(5, 1)+seconds(6, 2))
		w.Equal("the caller's pod", pod.Spec.Containers[0], container)
	})
}

func TestPricesThatCannotBeUsed(t *testing.T) {
	simulate(t, "unimplemented", func(w *world) {
		_, err := w.provider.(cloudprovider.Pricer).PodPrice(w.Ctx, &corev1.Pod{}, time.Now(), time.Now())
		w.Equal("not implemented", errors.Is(err, cloudprovider.ErrNotImplemented), true)
	})
	simulate(t, "no number", func(w *world) {
		for _, price := range []float64{-1, math.NaN(), math.Inf(1)} {
			w.on("PricingNodePrice", raw(double(1, price)))
			_, err := w.provider.(cloudprovider.Pricer).NodePrice(w.Ctx, &corev1.Node{}, time.Now(), time.Now())
			w.WantError(err, "gave a price of")
		}
	})
}
