package coreweave

import (
	_ "embed"
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

//go:embed instancetypes.tsv
var instanceTypeTable string

// instanceType is what every machine of one type has in common.
type instanceType struct {
	labels   map[string]string
	capacity corev1.ResourceList
}

func parseInstanceTypes(table string) (map[string]instanceType, error) {
	reader := csv.NewReader(strings.NewReader(table))
	reader.Comma, reader.Comment, reader.FieldsPerRecord = '\t', '#', 11
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	byName := make(map[string]instanceType, len(rows))
	for _, row := range rows {
		if byName[row[0]], err = parseInstanceType(row); err != nil {
			return nil, fmt.Errorf("%s: %w", row[0], err)
		}
	}
	return byName, nil
}

func parseInstanceType(row []string) (instanceType, error) {
	var figures [5]int64
	for i := range figures {
		var err error
		if figures[i], err = strconv.ParseInt(row[1+i], 10, 64); err != nil {
			return instanceType{}, err
		}
	}
	cpus, memoryKiB, storageKiB, gpus, pods := figures[0], figures[1], figures[2], figures[3], figures[4]
	arch, gpuClass, gpuModel, infiniBand := row[6], row[7], row[8], row[9] == "yes"

	machine := instanceType{
		labels: map[string]string{corev1.LabelArchStable: arch},
		capacity: corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewQuantity(cpus, resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(memoryKiB*1024, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(storageKiB*1024, resource.BinarySI),
			corev1.ResourcePods:             *resource.NewQuantity(pods, resource.DecimalSI),
		},
	}
	if gpuClass != "-" {
		machine.labels[gpuClassLabel] = gpuClass
	}
	if gpuModel != "-" {
		machine.labels[gpuModelLabel] = gpuModel
	}
	if gpus > 0 {
		machine.capacity[gpuResource] = *resource.NewQuantity(gpus, resource.DecimalSI)
	}
	if infiniBand {
		// CoreWeave does not publish the amount. One per GPU admits the usual jobs, and real nodes correct it.
		machine.capacity[infiniBandResource] = *resource.NewQuantity(max(gpus, 1), resource.DecimalSI)
	}
	return machine, nil
}
