package configmap

import (
	"bytes"
	"compress/gzip"
	"io"
)

// DecisionsKey holds the history of decisions beside the learned templates. It is bounded in size, and takes none of their room.
const DecisionsKey = "decisions.v1.json.gz"

// MaxUnpackedSize bounds the memory that a stored value can claim. Writers keep within it too.
const MaxUnpackedSize = 16 << 20

// Pack compresses a value.
func Pack(text []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	// Writing to memory does not fail.
	_, _ = writer.Write(text)
	_ = writer.Close()
	return packed.Bytes()
}

// Unpack undoes Pack. It cuts a larger value off one byte beyond MaxUnpackedSize.
func Unpack(data []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, MaxUnpackedSize+1))
}
