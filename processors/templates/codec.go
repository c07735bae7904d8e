package templates

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
)

// maxDecodedSize is far above what a megabyte of real lessons unpacks to.
const maxDecodedSize = 64 << 20

func encode(stored document) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	// Neither can fail: the types are plain data, and the target is memory.
	_ = json.NewEncoder(writer).Encode(stored)
	_ = writer.Close()
	return packed.Bytes()
}

func decode(data []byte) (document, error) {
	text, err := unpack(data)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		return document{}, errors.New("the data is cut off")
	case err != nil:
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	case len(text) > maxDecodedSize:
		return document{}, fmt.Errorf("the data is oversized: it unpacks to more than %d MiB", maxDecodedSize>>20)
	}
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	}
	if header.Version > formatVersion {
		return document{}, fmt.Errorf("the data has format version %d, which is newer than this release's %d", header.Version, formatVersion)
	} else if header.Version != formatVersion {
		return document{}, errors.New("the data is corrupt: it has no format version")
	}
	var stored document
	if err := json.Unmarshal(text, &stored); err != nil {
		return document{}, fmt.Errorf("the data is corrupt: %w", err)
	}
	maps.DeleteFunc(stored.Groups, func(_ string, known *lesson) bool { return known == nil })
	return stored, nil
}

func unpack(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, maxDecodedSize+1))
}
