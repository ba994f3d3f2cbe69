package device

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Links is a bit set of the GPUs, by index below 64, that a fast interconnect joins to one GPU. In JSON it is a list.
type Links uint64

// With returns the set with one more index.
func (l Links) With(index int) Links {
	return l | 1<<uint(index)
}

// String lists the indices with commas between.
func (l Links) String() string {
	var indices []string
	for index := range 64 {
		if l.With(index) == l {
			indices = append(indices, strconv.Itoa(index))
		}
	}
	return strings.Join(indices, ",")
}

// MarshalJSON implements [json.Marshaler].
func (l Links) MarshalJSON() ([]byte, error) {
	return []byte("[" + l.String() + "]"), nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *Links) UnmarshalJSON(data []byte) error {
	var indices []int
	err := json.Unmarshal(data, &indices)
	*l = 0
	for _, index := range indices {
		*l = l.With(index)
	}
	return err
}
