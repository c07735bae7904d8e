package aws

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

const nvidiaGPU corev1.ResourceName = "nvidia.com/gpu"

//go:embed instancetypes.tsv
var builtInTypes string

type instanceType struct {
	name, architecture, gpuMaker string
	vCPUs, memoryMiB, gpus       int64
}

func (t instanceType) compare(other instanceType) int {
	return cmp.Or(cmp.Compare(t.vCPUs, other.vCPUs), cmp.Compare(t.memoryMiB, other.memoryMiB), cmp.Compare(t.gpus, other.gpus), cmp.Compare(t.name, other.name))
}

func (t instanceType) kubernetesArchitecture() string {
	if strings.HasPrefix(t.architecture, "arm64") {
		return "arm64"
	}
	return "amd64"
}

// gpuResource is empty if no device plugin is known for the maker.
func (t instanceType) gpuResource() corev1.ResourceName {
	switch strings.ToLower(t.gpuMaker) {
	case "nvidia":
		return nvidiaGPU
	case "amd":
		return "amd.com/gpu"
	case "habana":
		return "habana.ai/gaudi"
	}
	return ""
}

// catalogue knows instance types: the built-in ones, overlaid with what EC2 says unless it is static.
type catalogue struct {
	client         *client
	static, listed bool
	types          map[string]instanceType
	latecomers     *cache[string, instanceType]
}

func newCatalogue(client *client, static bool) (*catalogue, error) {
	c := &catalogue{client: client, static: static, types: map[string]instanceType{}, latecomers: newCache[string, instanceType](lasting[string](idleTime))}
	for line := range strings.Lines(builtInTypes) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var t instanceType
		if _, err := fmt.Sscan(line, &t.name, &t.vCPUs, &t.memoryMiB, &t.architecture, &t.gpus, &t.gpuMaker); err != nil {
			return nil, fmt.Errorf("the built-in instance type %q: %w", line, err)
		}
		c.types[t.name] = t
	}
	return c, nil
}

func (c *catalogue) listOnce(ctx context.Context) {
	if c.static || c.listed {
		return
	}
	err := c.read(ctx, &ec2.DescribeInstanceTypesInput{MaxResults: aws.Int32(pageSize)})
	if c.listed = ctx.Err() == nil; err != nil {
		klog.FromContext(ctx).Error(err, "Cannot list EC2 instance types, so the built-in table stands in")
	}
}

func (c *catalogue) find(ctx context.Context, name string) (instanceType, error) {
	if t, ok := c.types[name]; ok {
		return t, nil
	}
	if c.static {
		return instanceType{}, fmt.Errorf("the instance type %s is not in the built-in table, and --aws-use-static-instance-list is set", name)
	}
	return c.latecomers.need(ctx, name, func() (instanceType, error) {
		if err := c.read(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(name)}}); err != nil {
			return instanceType{}, fmt.Errorf("the instance type %s is unknown: %w", name, err)
		}
		if t, ok := c.types[name]; ok {
			return t, nil
		}
		return instanceType{}, fmt.Errorf("the instance type %s is unknown", name)
	})
}

func (c *catalogue) read(ctx context.Context, input *ec2.DescribeInstanceTypesInput) error {
	for pages := ec2.NewDescribeInstanceTypesPaginator(c.client.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, info := range page.InstanceTypes {
			if t := instanceTypeOf(info); t.vCPUs > 0 && t.memoryMiB > 0 {
				c.types[t.name] = t
			}
		}
	}
	return nil
}

func instanceTypeOf(info ec2types.InstanceTypeInfo) instanceType {
	t := instanceType{
		name:      string(info.InstanceType),
		vCPUs:     int64(aws.ToInt32(orZero(info.VCpuInfo).DefaultVCpus)),
		memoryMiB: aws.ToInt64(orZero(info.MemoryInfo).SizeInMiB),
	}
	if architectures := orZero(info.ProcessorInfo).SupportedArchitectures; len(architectures) > 0 {
		t.architecture = string(architectures[0])
	}
	for _, gpu := range orZero(info.GpuInfo).Gpus {
		t.gpus, t.gpuMaker = t.gpus+int64(aws.ToInt32(gpu.Count)), aws.ToString(gpu.Manufacturer)
	}
	return t
}

// orZero reads an optional part of a reply.
func orZero[T any](part *T) (value T) {
	if part != nil {
		value = *part
	}
	return value
}
