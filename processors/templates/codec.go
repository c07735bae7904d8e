package templates

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"

	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

// encode returns the stored form, and its size when unpacked.
func encode(stored document) (data []byte, unpacked int) {
	text, _ := json.Marshal(stored) // the types are plain data
	return configmap.Pack(text), len(text)
}

func decode(data []byte) (document, error) {
	text, err := configmap.Unpack(data)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return document{}, errors.New("the data is cut off")
	case err != nil:
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	case len(text) > configmap.MaxUnpackedSize:
		return document{}, fmt.Errorf("the data is oversized: it unpacks to more than %d MiB", configmap.MaxUnpackedSize>>20)
	}
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	}
	if header.Version > formatVersion {
		return document{}, fmt.Errorf("the data has format version %d, which is newer than this release's %d",
			header.Version, formatVersion)
	} else if header.Version != formatVersion {
		return document{}, errors.New("the data is corrupt: it has no format version")
	}
	var stored document
	if err := json.Unmarshal(text, &stored); err != nil {
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	}
	maps.DeleteFunc(stored.Groups, func(_ string, known *learnedTemplate) bool { return known == nil })
	return stored, nil
}
