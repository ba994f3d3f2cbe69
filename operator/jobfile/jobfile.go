// Package jobfile reads a job from HCL or JSON. Nomad itself parses the HCL.
package jobfile

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/textfile"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// maxBytes limits a job file to the size of the largest source that Nomad stores.
const maxBytes = 1 << 20

// readSource returns the text of a file, or of standard input for "-", and its name for messages.
func readSource(path string) (name string, text []byte, err error) {
	if path != "-" {
		text, err = textfile.Read(path, maxBytes)
		return path, text, err
	}
	name = "standard input"
	text, err = io.ReadAll(io.LimitReader(textfile.NewReader(os.Stdin), maxBytes+1))
	switch {
	case err != nil:
		return name, nil, fmt.Errorf("%s: %w", name, err)
	case len(text) > maxBytes:
		return name, nil, textfile.TooLarge(name, maxBytes)
	case !textfile.IsText(text):
		return name, nil, fmt.Errorf("%s: %w", name, textfile.ErrEncoding)
	}
	return name, text, nil
}

// Read parses a job file, and also returns its source for Nomad's UI. The namespace applies unless the job names its
// own. The path "-" is standard input.
func Read(
	ctx context.Context, client *nomad.Client, namespace, path string, variables Variables,
) (*jobspec.Job, *nomad.JobSubmission, error) {
	path, text, err := readSource(path)
	if err != nil {
		return nil, nil, err
	}
	source := &nomad.JobSubmission{Source: string(text), Format: "json"}
	var parsed json.RawMessage
	switch trimmed := bytes.TrimSpace(text); {
	case len(trimmed) == 0:
		return nil, nil, fmt.Errorf("%s: the file is empty", path)
	case trimmed[0] == '{' && len(variables.Pairs)+len(variables.Files) > 0:
		return nil, nil, fmt.Errorf("%s: a JSON job has no variables; remove --var and --var-file", path)
	case trimmed[0] == '{':
		parsed, err = unwrapJSON(path, text)
		if err != nil {
			return nil, nil, err
		}
	default:
		source.Format = "hcl2"
		source.Variables, err = variables.text(path, text)
		if err != nil {
			return nil, nil, err
		}
		request := nomad.JobsParseRequest{JobHCL: source.Source, Variables: source.Variables}
		parsed, err = parseHCL(ctx, client, request)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: Nomad cannot parse the job: %w", path, err)
		}
	}
	if err := jobspec.CheckSize(parsed); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	job, err := jobspec.Parse(parsed)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if job.Namespace == nil || *job.Namespace == "" {
		job.Namespace = &namespace
	}
	return job, source, nil
}
