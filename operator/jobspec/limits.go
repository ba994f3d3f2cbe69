package jobspec

import "fmt"

// A job's size in bytes does not bound what decoding it takes: "{}" becomes a whole task, with every
// field written out again. A typical task has about 15 objects and 150 values.
const (
	maxObjects = 16_000
	maxValues  = 250_000
)

// CheckSize reports a submitted job whose JSON has too many parts to decode. It does not validate the JSON.
func CheckSize(source []byte) error {
	objects := 0
	values := 0
	quoted := false
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{':
			objects++
		case c == ',' || c == '[':
			values++
		}
	}
	if objects > maxObjects || values > maxValues {
		return fmt.Errorf("the job exceeds the limit of %d JSON objects or %d values; split it into several jobs",
			maxObjects, maxValues)
	}
	return nil
}
