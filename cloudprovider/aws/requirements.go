package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// shape is the machine that a group's template is modelled on.
type shape struct {
	instanceType
	// requirements is set if the type is only the smallest of those that match.
	requirements *ec2types.InstanceRequirementsRequest
}

// platform is what an image asks of an instance type.
type platform struct {
	architecture   ec2types.ArchitectureType
	virtualization ec2types.VirtualizationType
}

type matchQuery struct {
	platform
	requirements string
}

func (m *modeller) shapeOfSource(ctx context.Context, source launchSource) (shape, error) {
	data, err := m.templates.need(ctx, source.template, func() (launchData, error) { return m.readTemplate(ctx, source.template, false) })
	if err != nil {
		return shape{}, err
	}
	// The SDK has three structs with the same fields for requirements. Going through JSON drops none, now or later.
	var encoded []byte
	switch {
	case source.requirements != nil:
		encoded, err = json.Marshal(source.requirements)
	case data.instanceType != "":
		t, err := m.catalogue.find(ctx, data.instanceType)
		return shape{instanceType: t}, err
	case data.requirements != nil:
		encoded, err = json.Marshal(data.requirements)
	default:
		return shape{}, errors.New("the launch template has neither an instance type nor instance requirements")
	}
	var requirements ec2types.InstanceRequirementsRequest
	if err := errors.Join(err, json.Unmarshal(encoded, &requirements)); err != nil {
		return shape{}, fmt.Errorf("converting instance requirements: %w", err)
	}
	image := cmp.Or(source.image, data.image)
	platform, err := m.images.need(ctx, image, func() (platform, error) { return m.readPlatform(ctx, image, source) })
	if err != nil {
		return shape{}, err
	}
	t, err := m.matches.need(ctx, matchQuery{platform, string(encoded)}, func() (instanceType, error) { return m.smallestMatch(ctx, platform, &requirements) })
	return shape{t, &requirements}, err
}

func (m *modeller) readPlatform(ctx context.Context, image string, source launchSource) (platform, error) {
	if strings.HasPrefix(image, "resolve:ssm:") && source.image == "" {
		data, err := m.readTemplate(ctx, source.template, true)
		if err != nil {
			return platform{}, err
		}
		image = data.image
	}
	if image == "" {
		return platform{}, errors.New("instance requirements cannot be matched, since the launch template has no ImageId")
	}
	reply, err := m.client.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{image}})
	if err == nil && len(reply.Images) == 0 {
		err = errors.New("it does not exist")
	}
	if err != nil {
		return platform{}, fmt.Errorf("the image %s: %w", image, err)
	}
	return platform{ec2types.ArchitectureType(reply.Images[0].Architecture), reply.Images[0].VirtualizationType}, nil
}

func (m *modeller) smallestMatch(ctx context.Context, p platform, requirements *ec2types.InstanceRequirementsRequest) (instanceType, error) {
	input := &ec2.GetInstanceTypesFromInstanceRequirementsInput{
		ArchitectureTypes: []ec2types.ArchitectureType{p.architecture}, VirtualizationTypes: []ec2types.VirtualizationType{p.virtualization},
		InstanceRequirements: requirements,
	}
	var matches []instanceType
	unknown := errors.New("no instance type matches the instance requirements")
	for pages := ec2.NewGetInstanceTypesFromInstanceRequirementsPaginator(m.client.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return instanceType{}, err
		}
		for _, match := range page.InstanceTypes {
			if t, err := m.catalogue.find(ctx, aws.ToString(match.InstanceType)); err != nil {
				unknown = err
			} else {
				matches = append(matches, t)
			}
		}
	}
	if len(matches) == 0 {
		return instanceType{}, unknown
	}
	return slices.MinFunc(matches, instanceType.compare), nil
}

// promised is the least that the requirements allow, where they say so, and otherwise what the type has.
func (s shape) promised() instanceType {
	t, r := s.instanceType, orZero(s.requirements)
	t.vCPUs = cmp.Or(int64(aws.ToInt32(orZero(r.VCpuCount).Min)), t.vCPUs)
	t.memoryMiB = cmp.Or(int64(aws.ToInt32(orZero(r.MemoryMiB).Min)), t.memoryMiB)
	if slices.Contains(r.AcceleratorManufacturers, ec2types.AcceleratorManufacturerNvidia) && slices.Contains(r.AcceleratorTypes, ec2types.AcceleratorTypeGpu) {
		t.gpus = cmp.Or(int64(aws.ToInt32(orZero(r.AcceleratorCount).Min)), t.gpus)
	}
	return t
}
