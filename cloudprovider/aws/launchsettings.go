package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

const (
	defaultVersion, latestVersion = "$Default", "$Latest"
	// With more launch templates than this to read, listing the account's takes fewer calls.
	fewTemplates = 10
	// configurationBatch and templatePage are the most that AWS takes and gives in one call.
	configurationBatch, templatePage = 50, 200
)

// templateVersion names one version of a launch template.
type templateVersion struct{ id, name, version string }

func versionOf(spec *types.LaunchTemplateSpecification) templateVersion {
	s := orZero(spec)
	return templateVersion{aws.ToString(s.LaunchTemplateId), aws.ToString(s.LaunchTemplateName), cmp.Or(aws.ToString(s.Version), defaultVersion)}
}

// lifetime is short for a version that moves. A numbered one never changes.
func (v templateVersion) lifetime() time.Duration {
	if strings.HasPrefix(v.version, "$") {
		return 2 * time.Minute
	}
	return 24 * time.Hour
}

// launchData is the part of a launch template that we keep. The rest includes user data, which may hold secrets.
type launchData struct {
	instanceType, image string
	requirements        *ec2types.InstanceRequirements
}

func launchDataOf(version ec2types.LaunchTemplateVersion) launchData {
	data := orZero(version.LaunchTemplateData)
	return launchData{string(data.InstanceType), aws.ToString(data.ImageId), data.InstanceRequirements}
}

// launchSource is one way in which a group launches instances, other than by naming their type in an override.
type launchSource struct {
	template     templateVersion
	image        string
	requirements *types.InstanceRequirements
}

func sourcesOf(asg *types.AutoScalingGroup) []launchSource {
	if asg.LaunchConfigurationName != nil || len(typeOverrides(asg)) > 0 {
		return nil
	}
	policy := mixedPolicy(asg)
	base := cmp.Or(asg.LaunchTemplate, policy.LaunchTemplateSpecification)
	var sources []launchSource
	for _, o := range policy.Overrides {
		if o.InstanceRequirements != nil {
			sources = append(sources, launchSource{versionOf(cmp.Or(o.LaunchTemplateSpecification, base)), aws.ToString(o.ImageId), o.InstanceRequirements})
		}
	}
	if len(sources) == 0 && base != nil {
		return []launchSource{{template: versionOf(base)}}
	}
	return sources
}

func typeOverrides(asg *types.AutoScalingGroup) (names []string) {
	for _, override := range mixedPolicy(asg).Overrides {
		if name := aws.ToString(override.InstanceType); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// prepare reads in bulk what the groups would otherwise ask for one by one. What it misses, they still ask for.
func (m *modeller) prepare(ctx context.Context, asgs []*types.AutoScalingGroup) {
	m.catalogue.listOnce(ctx)
	m.configurations.prune()
	m.templates.prune()
	m.images.prune()
	m.matches.prune()
	m.managed.prune()
	configurations, templates := sets.New[string](), sets.New[templateVersion]()
	for _, asg := range asgs {
		if name := asg.LaunchConfigurationName; name != nil && m.configurations.isDue(*name) {
			configurations.Insert(*name)
		}
		for _, source := range sourcesOf(asg) {
			if m.templates.isDue(source.template) {
				templates.Insert(source.template)
			}
		}
	}
	_, configurationErr := m.readConfigurations(ctx, sets.List(configurations))
	if err := errors.Join(configurationErr, m.listTemplates(ctx, templates)); err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot read launch settings in bulk", "err", err)
	}
}

func (m *modeller) readConfigurations(ctx context.Context, names []string) (map[string]string, error) {
	instanceTypes := map[string]string{}
	for batch := range slices.Chunk(names, configurationBatch) {
		input := &autoscaling.DescribeLaunchConfigurationsInput{LaunchConfigurationNames: batch, MaxRecords: aws.Int32(configurationBatch)}
		for pages := autoscaling.NewDescribeLaunchConfigurationsPaginator(m.client.scaling, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, c := range page.LaunchConfigurations {
				name := aws.ToString(c.LaunchConfigurationName)
				instanceTypes[name] = aws.ToString(c.InstanceType)
				m.configurations.put(name, instanceTypes[name])
			}
		}
	}
	return instanceTypes, nil
}

func (m *modeller) configuredType(ctx context.Context, name string) (string, error) {
	return m.configurations.need(ctx, name, func() (string, error) {
		found, err := m.readConfigurations(ctx, []string{name})
		if err == nil && found[name] == "" {
			err = fmt.Errorf("the launch configuration %s does not exist", name)
		}
		return found[name], err
	})
}

// listTemplates lists the account's latest and default versions, which are usually the numbered ones in use too.
func (m *modeller) listTemplates(ctx context.Context, wanted sets.Set[templateVersion]) error {
	for _, alias := range []string{latestVersion, defaultVersion} {
		if len(wanted) <= fewTemplates {
			break
		}
		input := &ec2.DescribeLaunchTemplateVersionsInput{Versions: []string{alias}, MaxResults: aws.Int32(templatePage)}
		for pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(m.client.ec2, input); len(wanted) > 0 && pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, listed := range page.LaunchTemplateVersions {
				id, name := aws.ToString(listed.LaunchTemplateId), aws.ToString(listed.LaunchTemplateName)
				for _, version := range []string{alias, strconv.FormatInt(aws.ToInt64(listed.VersionNumber), 10)} {
					for _, key := range []templateVersion{{id, name, version}, {id, "", version}, {"", name, version}} {
						if wanted.Has(key) {
							wanted.Delete(key)
							m.templates.put(key, launchDataOf(listed))
						}
					}
				}
			}
		}
	}
	return nil
}

func (m *modeller) readTemplate(ctx context.Context, v templateVersion, resolveAlias bool) (launchData, error) {
	input := &ec2.DescribeLaunchTemplateVersionsInput{Versions: []string{v.version}}
	if resolveAlias { // only where needed, since it takes a further permission
		input.ResolveAlias = &resolveAlias
	}
	switch {
	case v.name != "":
		input.LaunchTemplateName = &v.name
	case v.id != "":
		input.LaunchTemplateId = &v.id
	default:
		return launchData{}, errors.New("the group names no launch template")
	}
	reply, err := m.client.ec2.DescribeLaunchTemplateVersions(ctx, input)
	if err == nil && len(reply.LaunchTemplateVersions) == 0 {
		err = errors.New("it does not exist")
	}
	if err != nil {
		return launchData{}, fmt.Errorf("version %s of the launch template %s: %w", v.version, cmp.Or(v.name, v.id), err)
	}
	return launchDataOf(reply.LaunchTemplateVersions[0]), nil
}
