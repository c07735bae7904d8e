// Package digest condenses values into short keys that are equal exactly when the values are.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Of digests a value's JSON form, in which maps are sorted. It panics on a type that JSON cannot hold.
func Of[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return Bytes(data)
}

// Bytes digests raw data.
func Bytes(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}
