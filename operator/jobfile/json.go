package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// unwrapJSON returns the job in a JSON file, which may be inside the "Job" key that Nomad's API wants.
func unwrapJSON(path string, text []byte) (json.RawMessage, error) {
	var wrapped struct{ Job json.RawMessage }
	err := json.Unmarshal(text, &wrapped)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:min(syntax.Offset, int64(len(text)))], []byte("\n"))
		return nil, fmt.Errorf("%s:%d: not valid JSON: %w", path, line, err)
	}
	if wrapped.Job != nil {
		return wrapped.Job, nil
	}
	return text, nil
}
