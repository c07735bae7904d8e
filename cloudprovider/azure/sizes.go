package azure

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	amdGPU     = "amd.com/gpu"
	xilinxFPGA = "xilinx.com/fpga-xilinx_u250_gen3x16_xdma_shell_2_1-0"
)

// builtInSizes is for an identity that may not list sizes. Its columns are capabilities of Azure's list.
//
//go:embed sizes.tsv
var builtInSizes string

// Azure's list does not name the maker of a GPU, and counts FPGAs among them.
var amdSizes = regexp.MustCompile(`(?i)_(MI\d+X?|V620|V710)_|^Standard_NV\d+as_v4`)

// sizes is by name in lower case.
type sizes map[string]kit.Shape

func (s sizes) add(name, cpus, memoryGiB, gpus, architecture string) {
	shape := kit.Shape{InstanceType: name, Arch: "amd64", GPUResource: kit.NvidiaGPU}
	shape.CPUs, _ = strconv.ParseInt(cpus, 10, 64)
	shape.GPUs, _ = strconv.ParseInt(gpus, 10, 64)
	memory, _ := strconv.ParseFloat(memoryGiB, 64)
	shape.MemoryBytes = int64(memory * (1 << 30))
	if strings.EqualFold(architecture, "Arm64") {
		shape.Arch = "arm64"
	}
	if amdSizes.MatchString(name) {
		shape.GPUResource = amdGPU
	} else if strings.HasPrefix(name, "Standard_NP") {
		shape.GPUResource = xilinxFPGA
	}
	if shape.CPUs > 0 && shape.MemoryBytes > 0 {
		s[strings.ToLower(name)] = shape
	}
}

func (s sizes) find(name string) kit.Shape {
	name = strings.ToLower(name)
	return cmp.Or(s[name], s[strings.TrimSuffix(name, "_promo")])
}

func parseSizes(table string) sizes {
	s := sizes{}
	for line := range strings.Lines(table) {
		if f := strings.Fields(line); len(f) == 5 {
			s.add(f[0], f[1], f[2], f[3], f[4])
		}
	}
	return s
}

// findSize returns a shape without CPUs for an unknown size. Only such a size has the location's list read again.
func (p *provider) findSize(ctx context.Context, location, name string) kit.Shape {
	listed, _ := p.listedSizes.Peek(location)
	if listed.find(name).CPUs == 0 {
		var err error
		listed, err = p.listedSizes.Get(ctx, location, func() (sizes, error) { return p.client.listSizes(ctx, location) })
		if code := answerIn(err).Code; code != "" {
			err = errors.New(code) // the message may differ each time
		}
		p.Warn(ctx, "VM sizes cannot be listed, so the built-in table is used", "", err)
	}
	return cmp.Or(listed.find(name), p.builtInSizes.find(name), kit.Shape{InstanceType: name})
}

func (c *client) listSizes(ctx context.Context, location string) (sizes, error) {
	pager := c.skus.NewListPager(&armcompute.ResourceSKUsClientListOptions{Filter: new("location eq '" + location + "'")})
	skus, err := collect(ctx, pager, func(page armcompute.ResourceSKUsClientListResponse) []*armcompute.ResourceSKU { return page.Value })
	s := sizes{}
	for _, sku := range skus {
		has := map[string]string{}
		for _, capability := range sku.Capabilities {
			has[orZero(orZero(capability).Name)] = orZero(orZero(capability).Value)
		}
		if orZero(sku.ResourceType) == "virtualMachines" {
			s.add(orZero(sku.Name), cmp.Or(has["vCPUsAvailable"], has["vCPUs"]), has["MemoryGB"], has["GPUs"], has["CpuArchitectureType"])
		}
	}
	return s, err
}
